"""Decides, for one group, whether another round runs and how much it times."""

import random
from statistics import median

from msgspec.structs import replace

from ortperf.analysis.precision import LEAST_ROUNDS, half_width
from ortperf.analysis.samples import run_count, timed
from ortperf.engine import thinning
from ortperf.engine.jobs import OPEN_LOOP_NS, OPEN_LOOP_REQUESTS, Job, Member
from ortperf.engine.warmup import slow_start_ns
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Plan

_RUNS_PER_CALLER = 4  # Fewer in a round, and the callers would hardly overlap.


class GroupProgress:
    def __init__(self, plan: Plan, group: int, spent_ns: int = 0) -> None:
        self._plan, self._group, self._spent_ns = plan, group, spent_ns
        share = plan.time_shares[group] if plan.time_shares else 1
        self._stopping = replace(plan.stopping, max_time=plan.stopping.max_time * share)
        self._replicates: dict[int, list[Replicate]] = {index: [] for index in plan.groups[group]}
        self._rounds = self._precise_rounds = 0
        self.half_width: float | None = None

    def add(self, replicates: list[Replicate], took_ns: int) -> None:
        self._rounds += 1
        self._spent_ns += took_ns
        cap = min(
            thinning.SAMPLES_PER_CASE, max(thinning.FEWEST_PER_CASE, thinning.SAMPLES_PER_PLAN // len(self._plan.cases))
        )
        for replicate in replicates:
            so_far = self._replicates[replicate.case]
            so_far.append(replicate)
            thinning.thin([block for each in so_far for block in each.blocks], cap, random.Random(self._rounds))
        self.half_width = half_width([self._replicates[index] for index in self._alive()]) if self._alive() else None
        precise = self.half_width is not None and self.half_width <= self._stopping.precision
        self._precise_rounds = self._precise_rounds + 1 if precise and self._rounds >= LEAST_ROUNDS else 0

    def _alive(self) -> list[int]:
        return [index for index, so_far in self._replicates.items() if not any(each.error for each in so_far)]

    def _timed_ns(self, index: int) -> int:
        return sum(block.wall_ns for each in self._replicates[index] for block in each.blocks)

    @property
    def _left_ns(self) -> int:
        return int(self._stopping.max_time * 1e9) - self._spent_ns

    def _member(self, index: int) -> Member | None:
        """None once the Case has had its exact count or duration."""
        case, stopping, so_far = self._plan.cases[index], self._stopping, timed(self._replicates[index])
        member = Member(index=index, case=case, runs_done=run_count(so_far))
        if so_far:
            member.latency_ns = sum(block.total_ns for each in so_far for block in each.blocks) // member.runs_done
            member.peak_rss_bytes = so_far[-1].peak_rss_bytes
            member.slow_start_ns = int(median(slow_start_ns(each.warmup, each.blocks) for each in so_far[:5]))
        rate, rounds = case.traffic.rate, stopping.rounds
        if rate and (stopping.runs or stopping.duration):
            shortest_s = max(OPEN_LOOP_NS / 1e9, OPEN_LOOP_REQUESTS / rate)
            rounds = max(1, min(rounds, int((stopping.duration or (stopping.runs or 0) / rate) / shortest_s)))
        if stopping.runs:
            callers = case.traffic.callers
            rounds = min(rounds, stopping.runs // (_RUNS_PER_CALLER * callers if callers > 1 else 1))
            unfinished = sum(block.queue.unfinished for each in so_far for block in each.blocks if block.queue)
            member.runs = -(-(stopping.runs - member.runs_done - unfinished) // max(1, rounds - self._rounds))
            return member if member.runs > 0 else None
        if stopping.duration:
            left_ns = int(stopping.duration * 1e9) - self._timed_ns(index)
            member.duration_ns = (
                int(stopping.duration * 1e9 / rounds) if rate else left_ns // max(1, rounds - self._rounds)
            )
            return member if not so_far or (left_ns > 0 and self._rounds < rounds) else None
        return member

    def _shortest_round_ns(self) -> int:
        """What another round would cost: its preparation, and a little timing."""
        last = [self._replicates[index][-1] for index in self._alive()]
        blocks = [block for each in last for block in each.blocks]
        if any(block.queue for block in blocks):
            return last[0].round_ns
        preparing_ns = last[0].round_ns - sum(block.wall_ns for block in blocks)
        return preparing_ns + max(preparing_ns // 2, sum(each.blocks[-1].min_ns for each in last if each.blocks))

    def next_job(self) -> Job | None:
        stopping = self._stopping
        members = [member for index in self._alive() if (member := self._member(index))]
        lone_survivor = len(self._alive()) == 1 < len(self._replicates)
        if not members or lone_survivor:
            return None
        # Stopping the first time that the interval happens to be narrow would make it too narrow on average.
        open_ended = self._rounds and not stopping.runs and not stopping.duration
        if open_ended and (self._precise_rounds >= 3 or self._left_ns < self._shortest_round_ns()):
            return None
        return Job(
            group=self._group,
            round=self._rounds,
            members=members,
            stopping=stopping,
            seed=f"{self._plan.seed}/{self._group}/{self._rounds}",
            time_left_ns=self._left_ns,
        )
