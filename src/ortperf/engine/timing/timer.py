"""The timed part of a round: one Case by itself, one under arrivals, or several that take turns."""

import math
import random
from collections.abc import Callable
from statistics import median_high
from typing import NamedTuple

from ortperf.analysis.rounds import PAIRED_TOLERANCE
from ortperf.engine.jobs import Job
from ortperf.engine.timing import lengths
from ortperf.engine.timing.case_run import CaseRun
from ortperf.schema.measurement import Block

OnBlock = Callable[[int, Block], None]  # Gets the index of a Case, and a Block that was just timed.

_TRIAL_CYCLES = 2
_SHARE_WITH_EXTRA_RUN = 0.25
_FAR_SLOWER = 8  # A run that takes this many times what the others need to settle is not thrown away for their sake.
_ARRIVALS_MARGIN = 1.5  # Random arrivals may bring this many times the expected requests.


class Quota(NamedTuple):
    """When a round stops timing. Exactly one field is set."""

    runs: int | None = None
    timed_ns: int | None = None  # The summed length of a Case's Blocks.
    end_ns: int | None = None  # Since the round began.


def _median_ns(blocks: list[Block]) -> int:
    return max(1, median_high(sample for block in blocks for sample in block.samples_ns))


def _may_need_longer_turns(run: CaseRun) -> bool:
    """The usual turns are known to suit the CPU provider. A profile has no room for more runs."""
    return run.case.session.provider != "cpu" and bool(run.replicate.warmup) and not run.has_counted_warmup


class RoundTimer:
    """Times Cases whose processes are loaded and warm. Several must be suspended, and are left so."""

    def __init__(
        self, job: Job, runs: list[CaseRun], rng: random.Random, elapsed_ns: Callable[[], int], on_block: OnBlock
    ) -> None:
        self._job = job
        self._runs = runs
        self._rng = rng
        self._elapsed_ns = elapsed_ns
        self._on_block = on_block
        self._has_pools = any(run.has_pool for run in runs)
        self._has_several_sets = any(run.rotation.set_count > 1 for run in runs)
        self._last_run: CaseRun | None = None
        self._least_settle_ns: dict[CaseRun, int] = {}  # For the Cases that need longer than usual after a switch.

    def _measured_settle_ns(self) -> int | None:
        """It is the same for all, since one Case that kept slightly slow runs would lose to its equal."""
        needs_ns = [run.cold_ns for run in self._runs]
        is_on_cpu = all(run.case.session.provider == "cpu" for run in self._runs)
        return None if None in needs_ns or not is_on_cpu else max(filter(None, needs_ns), default=0)

    def _settle_ns(self, run: CaseRun) -> int:
        usual_ns = max(lengths.settle_ns(run.latency_ns, self._has_pools), self._least_settle_ns.get(run, 0))
        measured_ns = self._measured_settle_ns()
        if measured_ns is None:
            return usual_ns
        is_far_slower = run.cold_ns == 0 and run.latency_ns > _FAR_SLOWER * measured_ns
        return 0 if is_far_slower else min(usual_ns, measured_ns)

    def _settle_after_pause_ns(self, run: CaseRun) -> int:
        """No other Case has run since its last turn, so it still has the caches. A pool and a device must wake."""
        if not all(other.is_single_threaded for other in self._runs):
            return self._settle_ns(run)
        return min(self._settle_ns(run), lengths.PAUSE_SETTLE_NS) if run.latency_ns < lengths.PAUSE_SETTLE_NS else 0

    def _try_turns(self) -> None:
        """Records how much slower each Case on a device is when it takes turns than it was in its warm-up."""
        blocks: dict[CaseRun, list[Block]] = {run: [] for run in self._alive()}
        for _ in range(_TRIAL_CYCLES):
            runs = self._alive()
            for run, count in zip(runs, self._turn_counts(runs) if runs else [], strict=True):
                with run.recording_failure():
                    blocks[run].append(run.try_turn(count, self._settle_ns(run)))
        for run in filter(_may_need_longer_turns, self._alive()):
            run.replicate.trial_turn_ratio = _median_ns(blocks[run]) / _median_ns(run.replicate.warmup[-1:])

    def fit_turns(self) -> None:
        """A device that has stood idle may take long to regain its speed. Its turns grow until they do not show it."""
        if len(self._runs) < 2 or not any(map(_may_need_longer_turns, self._runs)):
            return
        self._try_turns()
        for settle_ns in lengths.longer_settles_ns(self._job.stopping):
            slowed = [run for run in self._alive() if (run.replicate.trial_turn_ratio or 0) > 1 + PAIRED_TOLERANCE]
            if not slowed:
                return
            self._least_settle_ns.update(dict.fromkeys(slowed, settle_ns))
            self._try_turns()

    def _alive(self) -> list[CaseRun]:
        return [run for run in self._runs if run.driver]

    def quota(self, preparation_ns: int, left_ns: int) -> Quota:
        """`left_ns` is what these Cases may still use of the time limit."""
        job = self._job
        if job.runs is not None:
            return Quota(runs=job.runs)
        if job.duration_ns is not None:
            return Quota(timed_ns=job.duration_ns)
        cases = [run.case for run in self._runs]
        shortest_ns = lengths.shortest_timing_ns(job.stopping, cases, [run.latency_ns for run in self._runs])
        length_ns = lengths.fit_to_limit(job, left_ns, self._wanted_ns(preparation_ns), shortest_ns, preparation_ns)
        if cases[0].traffic.rate:
            return Quota(timed_ns=max(length_ns, shortest_ns))
        return Quota(end_ns=self._elapsed_ns() + length_ns)

    def _wanted_ns(self, preparation_ns: int) -> int:
        stopping, first = self._job.stopping, self._runs[0]
        if rate := first.case.traffic.rate:
            utilisation = rate * first.latency_ns / 1e9 / first.case.traffic.all_callers
            return lengths.open_loop_timing_ns(stopping, rate, utilisation)
        if len(self._runs) == 1:
            wanted_ns = lengths.lone_timing_ns(stopping, preparation_ns)
        else:
            wanted_ns = lengths.paired_timing_ns(self._job, preparation_ns, self._cycle_ns())
        if not self._has_several_sets or len(self._runs) > 1:
            return wanted_ns
        untimed_factor = 2  # About every second run is a shape's first, and untimed.
        pass_ns = untimed_factor * first.rotation.set_count * first.latency_ns
        return max(wanted_ns, lengths.pass_timing_ns(stopping, preparation_ns, pass_ns))

    def time(self, quota: Quota) -> None:
        first_tokens = min(run.wanted_first_tokens() for run in self._runs)  # All get the same prompts.
        for run in self._runs:
            run.first_tokens = first_tokens
        if len(self._runs) > 1:
            self._take_turns(quota)
            return
        (run,) = self._runs
        with run.recording_failure():
            if run.case.traffic.rate:
                self._time_arrivals(run, run.case.traffic.rate, quota)
            else:
                self._time_alone(run, quota)

    def _left_ns(self, quota: Quota) -> int | None:
        """None where the quota is a count. Cases that take turns all stop when the first has had its time."""
        if quota.timed_ns is not None:
            return quota.timed_ns - max(run.timed_ns for run in self._runs)
        return None if quota.end_ns is None else quota.end_ns - self._elapsed_ns()

    def _is_met(self, quota: Quota, step_ns: int) -> bool:
        """A time is met once one more step would pass it by more than it now falls short."""
        left_ns = self._left_ns(quota)
        if left_ns is None:
            return all(run.timed_runs == quota.runs for run in self._alive())
        return left_ns <= step_ns // 2

    def _time_arrivals(self, run: CaseRun, rate: float, quota: Quota) -> None:
        duration_ns = quota.timed_ns or 0
        run.meet_new_sizes(quota.runs or 1 + int(_ARRIVALS_MARGIN * rate * duration_ns / 1e9))
        self._on_block(run.replicate.case, run.time_arrivals(quota.runs, duration_ns))

    def _time_alone(self, run: CaseRun, quota: Quota) -> None:
        callers = run.case.traffic.all_callers
        while not run.timed_runs or not self._is_met(quota, run.latency_ns):
            duration_ns = lengths.block_ns(run.latency_ns, callers)
            if (left_ns := self._left_ns(quota)) is not None:
                duration_ns = max(1, min(duration_ns, left_ns))
            count = None if quota.runs is None else quota.runs - run.timed_runs
            if run.has_unmet_sizes:
                # The Block's sets must be known ahead. Their first runs take about as long as the Block itself.
                fitting = max(1, duration_ns // 2 // run.latency_ns) * callers
                count = min(count or fitting, fitting)
                run.meet_new_sizes(count)
            block = run.time_block(count, duration_ns, cycle=len(run.replicate.blocks))
            self._on_block(run.replicate.case, block)

    def _turn_counts(self, runs: list[CaseRun]) -> list[int]:
        """With several data sets all get the same count, and so the same sets."""
        same_count = self._has_several_sets or self._job.runs is not None
        latencies_ns = [run.latency_ns for run in runs]
        least_ns = max(self._least_settle_ns.values(), default=0) // 2  # Or nearly all the time would be untimed.
        least_ns = max(least_ns, lengths.turn_ns(self._job.stopping, self._has_pools, self._measured_settle_ns()))
        return lengths.runs_in_turn([run.case for run in runs], latencies_ns, least_ns, same_count)

    def _cycle_ns(self) -> int:
        """About how long one turn of every Case takes, with its untimed runs."""
        runs = self._alive()
        cycle_ns = 0
        for run, count in zip(runs, self._turn_counts(runs), strict=True):
            settle_ns = self._settle_ns(run)
            cycle_ns += math.ceil(settle_ns / run.latency_ns) * run.latency_ns
            cycle_ns += count * run.latency_ns // run.case.traffic.all_callers
        return cycle_ns

    def _slowest_ns(self) -> int:
        return max(run.latency_ns for run in self._alive())

    def _wants_cycle(self, quota: Quota, cycles_done: int, least_cycles: int) -> bool:
        if quota.end_ns is None:
            return cycles_done == 0 or not self._is_met(quota, self._slowest_ns())
        if self._elapsed_ns() > self._job.time_left_ns - self._cycle_ns():
            least_cycles = min(least_cycles, lengths.CYCLES_FOR_BOTH_ORDERS)
        return cycles_done < least_cycles or not self._is_met(quota, self._cycle_ns())

    def _take_turns(self, quota: Quota) -> None:
        """Each cycle gives every Case one turn. Every second cycle reverses the last, which cancels a trend.

        A pair is reversed in every cycle, since half of its turns then follow no switch.
        """
        # It is fixed now, or a round that began with a stall would end on little else.
        least_cycles = lengths.least_cycles(self._job.stopping, self._slowest_ns(), self._cycle_ns())
        order = self._runs
        cycle = 0
        while self._alive() and self._wants_cycle(quota, cycle, least_cycles):
            is_reversed = cycle % 2 or (cycle and len(order) == 2)
            order = order[::-1] if is_reversed else self._rng.sample(order, len(order))
            self._run_cycle([run for run in order if run.driver], quota, cycle)
            cycle += 1

    def _run_cycle(self, runs: list[CaseRun], quota: Quota, cycle: int) -> None:
        # Turns of one fixed length would fall in step with a stall on every n-th run, and always or never time it.
        has_untimed_runs = max(run.latency_ns for run in runs) < lengths.COLD_CACHE_NS
        extra_run = has_untimed_runs and self._rng.random() < _SHARE_WITH_EXTRA_RUN
        for run, count in zip(runs, self._turn_counts(runs), strict=True):
            count += extra_run
            if quota.runs is not None:
                count = min(count, quota.runs - run.timed_runs)
            is_switch = run is not self._last_run
            settle_ns = self._settle_ns(run) if is_switch else self._settle_after_pause_ns(run)
            with run.recording_failure():
                for block in run.take_turn(count, settle_ns, cycle, is_switch):
                    self._on_block(run.replicate.case, block)
            self._last_run = run
