"""Decides, for one group, whether another round runs and how much it times."""

import math
import random
from collections.abc import Callable
from statistics import median

from msgspec.structs import replace

from ortperf.analysis.rounds import LEAST_ROUNDS, ROUNDS_FOR_OWN_SPREAD, run_count, timed_rounds
from ortperf.analysis.timing.precision import Precision, group_precision
from ortperf.engine.jobs import Job, Member
from ortperf.engine.timing import lengths, sample_cap, switches
from ortperf.engine.timing.warmup import slow_start_ns
from ortperf.schema.measurement import Replicate
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case, Plan, Study

_RUNS_PER_CALLER = 4  # With fewer in a round, the callers would hardly overlap.
_SAMPLE_MARGIN = 1.5  # With the bare minimum, a percentile's interval reaches to the slowest run.
_PRECISE_CHECKS = 3  # Stopping the first time that the interval happens to be narrow would make it too narrow.
_ROUNDS_FOR_SLOW_START = 5  # The first so many rounds tell how long a process needs to warm up.
_WIDEST_USEFUL_RATIO = 0.15  # With a wider half-width, even a difference of 1.5 times may stay unclear.
_ANALYSIS_SHARE = 0.05  # Working out the precision may take this much of the time, so it may skip rounds.
# The load time, the first run and the memory come from fresh processes. The other rounds may be forks.
_FIRST_FRESH_ROUNDS = 3
_FRESH_ROUND_EVERY = 8

# What preparing the Plan may use up of a limit that can stretch. The rest of its time is added on.
_PREPARATION_SHARE = 0.1


def _timed_ns(replicates: list[Replicate]) -> int:
    return sum(block.wall_ns for replicate in replicates for block in replicate.blocks)


def _requests(replicates: list[Replicate]) -> int:
    """The timed runs, and the requests of an open loop that were left in its queue."""
    queues = [block.queue for replicate in replicates for block in replicate.blocks if block.queue]
    return run_count(replicates) + sum(queue.unfinished for queue in queues)


def _member(index: int, case: Case, rounds: list[Replicate]) -> Member:
    member = Member(index=index, case=case, runs_done=run_count(rounds))
    if not rounds:
        return member
    blocks = [block for replicate in rounds for block in replicate.blocks]
    running_ns = sum(block.queue.service_total_ns if block.queue else block.total_ns for block in blocks)
    member.latency_ns = max(1, running_ns // member.runs_done)
    member.largest_set_ns = max((first_run.latency_ns for first_run in rounds[0].first_runs[:2]), default=None)
    member.peak_rss_bytes = max(replicate.peak_rss_bytes or 0 for replicate in rounds)
    member.cold_ns = switches.cold_ns(rounds, member.latency_ns)
    member.gpu_address = rounds[0].gpu_address
    member.arena_bytes = max(replicate.arena_bytes or 0 for replicate in rounds)
    member.process_device_bytes = max(replicate.process_device_bytes or 0 for replicate in rounds)
    # A model's slow start shows in every process, and a machine's slow moment only in some.
    member.slow_start_ns = min(map(slow_start_ns, rounds[:_ROUNDS_FOR_SLOW_START]))
    return member


def _runs_needed(case: Case, study: Study) -> int:
    """For the highest percentile that a budget or the objective names."""
    levels = [budget.metric.level or 0 for budget in case.budgets if budget.metric.aggregation == "quantile"]
    levels += [study.objective.level] if study.objective else []
    if not levels:
        return 0
    from ortperf.stats.quantiles import samples_needed  # It needs NumPy, which the drop-in does without.

    return int(_SAMPLE_MARGIN * samples_needed(max(levels)))


def _share_of(stopping: Stopping, share: float) -> Stopping:
    stretch_to = stopping.stretch_to and stopping.stretch_to * share
    return replace(stopping, max_time=stopping.max_time * share, stretch_to=stretch_to)


class GroupProgress:
    """`preparation_ns` is this group's part of the time that making the Plan took."""

    def __init__(self, plan: Plan, group: int, preparation_ns: int, clock: Callable[[], int]) -> None:
        self.precision = Precision()
        self._plan = plan
        self._group = group
        self._clock = clock
        self._stopping = _share_of(plan.stopping, plan.time_shares[group] if plan.time_shares else 1)
        self._replicates: dict[int, list[Replicate]] = {index: [] for index in plan.groups[group]}
        self._spent_ns = preparation_ns
        if self._stopping.stretch_to:
            self._spent_ns = min(preparation_ns, int(_PREPARATION_SHARE * lengths.limit_ns(self._stopping)))
        self._cycle_over_round_spread: float | None = None
        self._rounds = 0
        self._precise_checks = 0
        self._next_analysis_ns = 0

    def first_replicate(self, case: int) -> Replicate | None:
        return next(iter(timed_rounds(self._replicates[case])), None)

    def add(self, replicates: list[Replicate], took_ns: int) -> None:
        """Takes a finished round. A limit that the user gave pays for its untimed parts too; the default does not."""
        self._rounds = max(self._rounds, 1 + max(replicate.round for replicate in replicates))
        self._spent_ns += took_ns - (replicates[0].check_ns if self._stopping.stretch_to else 0)
        most_samples = sample_cap.samples_per_case(len(self._plan.cases))
        for replicate in replicates:
            so_far = self._replicates[replicate.case]
            so_far.append(replicate)
            blocks = [block for earlier in so_far for block in earlier.blocks]
            sample_cap.thin(blocks, most_samples, random.Random(self._rounds))
        is_only_round = self._is_fixed and self._stopping.rounds == 1
        if self._alive() and not is_only_round and self._clock() >= self._next_analysis_ns:
            self._update_precision()

    def _update_precision(self) -> None:
        began_ns = self._clock()
        alive = self._alive()
        cases = [self._plan.cases[index] for index in alive]
        self.precision = group_precision(cases, [self._replicates[index] for index in alive])
        is_precise = self._rounds >= LEAST_ROUNDS and self.precision.meets(self._stopping.precision)
        self._precise_checks = self._precise_checks + 1 if is_precise else 0
        if len(alive) > 1:
            self._update_spread(alive)
        self._next_analysis_ns = began_ns + int((self._clock() - began_ns) / _ANALYSIS_SHARE)

    def _update_spread(self, alive: list[int]) -> None:
        from ortperf.engine.timing.spreads import cycle_over_round_spread  # It needs NumPy.

        base, *others = (self._replicates[index] for index in alive)
        spreads = [spread for rounds in others if (spread := cycle_over_round_spread(base, rounds))]
        self._cycle_over_round_spread = median(spreads) if spreads else None

    def _alive(self) -> list[int]:
        """The Cases that have not failed."""
        return [index for index, rounds in self._replicates.items() if not any(one.error for one in rounds)]

    @property
    def _left_ns(self) -> int:
        return lengths.limit_ns(self._stopping) - self._spent_ns

    @property
    def _is_fixed(self) -> bool:
        """Whether the user said exactly how much to time."""
        return bool(self._stopping.runs or self._stopping.duration)

    @property
    def _stretch_ns(self) -> int:
        """How far the next round may pass the limit: until there are three rounds, and a ratio is of some use."""
        is_comparison = len(self._replicates) > 1
        is_wide = (self.precision.half_width or 0) > _WIDEST_USEFUL_RATIO
        is_too_wide = is_comparison and is_wide and not self.precision.is_plain
        return lengths.stretch_ns(self._stopping) if self._rounds < ROUNDS_FOR_OWN_SPREAD or is_too_wide else 0

    @property
    def stretched_limit_s(self) -> float | None:
        """About how long the rounds that are still needed will take, once that is beyond the limit."""
        if self._is_fixed or not self._stretch_ns or not self._rounds:
            return None
        rounds_needed = max(ROUNDS_FOR_OWN_SPREAD, self._rounds + 1)
        needed_s = self._spent_ns / 1e9 * rounds_needed / self._rounds
        return min(needed_s, self._stopping.stretch_to or 0) if needed_s > self._stopping.max_time else None

    @property
    def _may_fork(self) -> bool:
        return self._rounds >= _FIRST_FRESH_ROUNDS and self._rounds % _FRESH_ROUND_EVERY > 0 and not self._is_fixed

    def next_job(self) -> Job | None:
        members = [
            _member(index, self._plan.cases[index], timed_rounds(self._replicates[index])) for index in self._alive()
        ]
        has_lost_all_others = len(members) == 1 < len(self._replicates)
        if not members or has_lost_all_others:
            return None
        job = Job(
            group=self._group,
            round=self._rounds,
            members=members,
            stopping=self._stopping,
            seed=f"{self._plan.seed}/{self._group}/{self._rounds}",
            time_left_ns=self._left_ns,
            stretch_ns=self._stretch_ns,
            inspects=not members[0].runs_done,
            cycle_over_round_spread=self._cycle_over_round_spread,
            may_fork=self._may_fork,
        )
        if not job.may_fork:  # These rounds also see whether a switch still costs what it did.
            for member in members:
                member.cold_ns = None
        if self._stopping.runs:
            job.runs = self._runs_for_round(self._stopping.runs, members)
            return job if job.runs > 0 else None
        if self._stopping.duration:
            job.duration_ns = self._duration_for_round(int(self._stopping.duration * 1e9), members)
            return job if job.duration_ns > 0 else None
        return job if not members[0].runs_done or self._wants_round(members) else None

    def _open_loop_rounds(self, rate: float, total_ns: float) -> int:
        """How many rounds a fixed amount of arrivals is spread over."""
        return max(1, min(self._stopping.rounds, int(total_ns / lengths.shortest_open_loop_ns(rate))))

    def _runs_for_round(self, total: int, members: list[Member]) -> int:
        rounds = self._stopping.rounds
        if rate := members[0].case.traffic.rate:
            rounds = self._open_loop_rounds(rate, total / rate * 1e9)
        callers = max(member.case.traffic.all_callers for member in members)
        if callers > 1:
            rounds = min(rounds, total // (_RUNS_PER_CALLER * callers))
        done = max(_requests(self._replicates[member.index]) for member in members)
        return math.ceil((total - done) / max(1, rounds - self._rounds))

    def _duration_for_round(self, total_ns: int, members: list[Member]) -> int:
        """0 once the duration has been timed."""
        rate = members[0].case.traffic.rate
        rounds = self._open_loop_rounds(rate, total_ns) if rate else self._stopping.rounds
        left_ns = total_ns - max(_timed_ns(self._replicates[member.index]) for member in members)
        if left_ns <= 0 or self._rounds >= rounds:
            return 0
        return max(1, total_ns // rounds if rate else left_ns // (rounds - self._rounds))

    def _wants_round(self, members: list[Member]) -> bool:
        """Within the time limit, this depends on how precise the answer is, and never on what it looks like."""
        has_covered_sets = all(member.runs_done >= member.case.workload.sets for member in members)
        has_samples = all(member.runs_done >= _runs_needed(member.case, self._plan.study) for member in members)
        if self._precise_checks >= _PRECISE_CHECKS and has_covered_sets and has_samples:
            return False
        return self._left_ns + self._stretch_ns >= self._shortest_round_ns(members)

    def _shortest_round_ns(self, members: list[Member]) -> int:
        """What another round would cost: the last one's preparation, and a little timing."""
        last_round = [self._replicates[member.index][-1] for member in members]
        if last_round[0].alone:
            preparation_ns = last_round[0].round_ns - _timed_ns(last_round)
        else:
            preparation_ns = max(_warm_ns(replicate) for replicate in last_round)
        cases = [member.case for member in members]
        latencies_ns = [member.latency_ns or 1 for member in members]
        return preparation_ns + lengths.shortest_timing_ns(self._stopping, cases, latencies_ns)


def _warm_ns(replicate: Replicate) -> int:
    """When in its round a process was ready to be timed."""
    if replicate.warmup:
        return replicate.warmup[-1].at_ns + replicate.warmup[-1].wall_ns
    return replicate.blocks[0].at_ns if replicate.blocks else replicate.round_ns
