"""Measures Cases under arrivals at a rate, or searches for the highest rate that meets an objective."""

import math

from msgspec.structs import replace

from ortperf.errors import UsageError
from ortperf.planning.cases import short_names
from ortperf.planning.context import Context
from ortperf.planning.options import Options
from ortperf.planning.quality import with_quality
from ortperf.planning.step import Step
from ortperf.schema import limits
from ortperf.schema.budgets import Objective
from ortperf.schema.measurement import Measurement
from ortperf.schema.options import Stopping
from ortperf.schema.plan import BACK_TO_BACK, Case, Plan, Study
from ortperf.stats.quantiles import samples_needed
from ortperf.units import duration

_BACK_TO_BACK_SHARE = 0.1  # Of the time limit, at a given rate.

_SEARCH_LIMIT_S = 60.0
_CAPACITY_SHARE = 0.1  # Of the search's time, for finding the throughput back to back.
_MOST_TRIALS = 6  # Six halvings find the rate to under 2% of the throughput.
_FEWEST_USEFUL_TRIALS = 3
_RATE_DIGITS = 3
_SHORTEST_TRIAL_S = 1.0  # One round of an open loop.
_LEAST_WANTED_TRIAL_S = 3.0  # Three rounds, so that a rate can be shown to pass.
_REQUESTS_MARGIN = 1.15  # Random arrivals may bring fewer requests than expected.


def _back_to_back(case: Case, model_name: str | None = None) -> Case:
    settings = {key: value for key, value in case.settings.items() if key not in ("rate", "arrivals")}
    words = [model_name, *(f"{key}={value}" for key, value in settings.items()), "back to back"]
    label = " ".join(filter(None, words))
    traffic = replace(case.traffic, rate=None, arrivals="poisson")
    return replace(case, role=BACK_TO_BACK, label=label, settings=settings, traffic=traffic, budgets=[])


def _at_rate(case: Case, rate: float) -> Case:
    return replace(case, label=f"rate={rate:g}", settings={"rate": rate}, traffic=replace(case.traffic, rate=rate))


def plan_at_rates(context: Context, served: list[Case]) -> Plan:
    """Each model is also measured back to back, once for all its rates."""
    options = context.options
    models = list(dict.fromkeys(case.model.source for case in served))
    names = dict(zip(models, short_names(models), strict=True)) if len(models) > 1 else {}
    if options.traffic.rate and len(served) == 1 and not options.study.vary:
        served = [_at_rate(served[0], options.traffic.rate)]
    closed_loops = (_back_to_back(case, names.get(case.model.source)) for case in served)
    references = list({case.label: case for case in closed_loops}.values())
    plan = context.plan(served + references)
    # A limit that the user gave is for all the rates together. The default is for each.
    rate_share = (1 - _BACK_TO_BACK_SHARE) / (1 if context.budget.is_default else len(served))
    plan.time_shares = [rate_share] * len(served) + [_BACK_TO_BACK_SHARE / len(references)] * len(references)
    return with_quality(context, plan)


def _may_go_higher(trial: Step, objective: Objective) -> bool:
    """A rate that only had too few requests is no ceiling: a higher one brings more."""
    (case,) = trial.summary.cases
    had_too_few = case.meets_slo is None and case.runs > 0 and objective.metric.of(case) is None
    return bool(case.meets_slo) or had_too_few


class _RateSearch:
    """Bisects between nothing and the throughput back to back."""

    def __init__(self, context: Context, case: Case, objective: Objective, longest_default_s: float) -> None:
        self._context = context
        self._longest_default_s = longest_default_s
        self._case = case
        self._objective = objective
        self._stopping = context.options.stopping
        self._is_fixed = bool(self._stopping.runs or self._stopping.duration)
        self._trials: dict[float, Step] = {}  # By rate.
        self._round_overhead_s = 0.0  # What a round takes besides its timing.

    def measure(self) -> Measurement:
        reference = self._measure_back_to_back()
        throughput = reference.summary.cases[0].throughput_per_s
        if throughput and not reference.failed:
            with self._context.keeping_work():
                self._fit_limit(min(throughput.value, limits.RATE) / 2)
                self._bisect(min(throughput.value, limits.RATE))
        return self._context.merge([*(self._trials[rate] for rate in sorted(self._trials)), reference])

    def _measure_back_to_back(self) -> Step:
        stopping = replace(self._context.budget.share(_CAPACITY_SHARE), runs=None, duration=None)
        reference = self._context.step([_back_to_back(self._case)], stopping)
        for replicate in reference.replicates:
            overhead_ns = replicate.round_ns - sum(block.wall_ns for block in replicate.blocks)
            self._round_overhead_s = max(self._round_overhead_s, overhead_ns / 1e9)
        return reference

    def _fit_limit(self, first_rate: float) -> None:
        requests = samples_needed(self._objective.level)
        trial_s = _REQUESTS_MARGIN * requests / first_rate + self._stopping.rounds * self._round_overhead_s
        wanted_s = math.ceil(_MOST_TRIALS * trial_s / (1 - _CAPACITY_SHARE))
        budget = self._context.budget
        if budget.is_default and not self._is_fixed and budget.limit_s < min(wanted_s, self._longest_default_s):
            budget.change_default(min(wanted_s, self._longest_default_s))
            self._context.watcher.announce(f"The search takes {duration(budget.limit_s)}. --max-time changes that.")
        if not self._is_fixed and _FEWEST_USEFUL_TRIALS * trial_s > budget.left_s:
            text = (
                f"The objective needs {requests:,} requests at each rate, which takes about {duration(trial_s)} at "
                f"the first. A whole search needs about --max-time {wanted_s}."
            )
            self._context.watcher.announce(text)
            self._context.study.notes.append(text)

    def _has_time_for_trial(self) -> bool:
        if self._context.has_stopped or len(self._trials) >= _MOST_TRIALS:
            return False
        two_rounds_s = 2 * (_SHORTEST_TRIAL_S + self._round_overhead_s)
        return not self._trials or self._is_fixed or self._context.budget.left_s > two_rounds_s

    def _trial_stopping(self, rate: float) -> Stopping:
        """Long enough for the objective's percentile, and for this trial's share of the time that is left."""
        if self._is_fixed:
            return self._stopping
        left_s = self._context.budget.left_s
        most_rounds = self._stopping.rounds
        needed_s = _REQUESTS_MARGIN * samples_needed(self._objective.level) / rate
        fair_share_s = left_s / (_MOST_TRIALS - len(self._trials)) - most_rounds * self._round_overhead_s
        wanted_s = max(_LEAST_WANTED_TRIAL_S, needed_s, fair_share_s)
        rounds = min(most_rounds, wanted_s / _SHORTEST_TRIAL_S)
        affordable_s = left_s - rounds * self._round_overhead_s
        return replace(self._stopping, duration=max(_SHORTEST_TRIAL_S, min(wanted_s, affordable_s)))

    def _bisect(self, highest: float) -> None:
        lowest = 0.0
        while self._has_time_for_trial():
            rate = float(f"{(lowest + highest) / 2:.{_RATE_DIGITS}g}")
            if rate in self._trials:
                return
            study = Study(objective=self._objective)
            self._trials[rate] = self._context.step([_at_rate(self._case, rate)], self._trial_stopping(rate), study)
            if _may_go_higher(self._trials[rate], self._objective):
                lowest = rate
            else:
                highest = rate
        if len(self._trials) < _MOST_TRIALS and not lowest:
            self._context.study.untried.append(f"rates below {highest:g}")


def has_rates(options: Options) -> bool:
    return bool(options.traffic.rate) or "rate" in options.study.vary


def objective_to_search(options: Options) -> Objective:
    if options.study.vary or not options.study.slo:
        raise UsageError(
            'Give --rate R to measure at that rate, or only --slo "p99<20ms" to find the highest that meets it.'
        )
    if options.judges_quality:
        raise UsageError("A search for a rate does not judge answers. Give --rate, or use 'ortperf accuracy'.")
    return options.study.slo


def search_rate(context: Context, case: Case, objective: Objective, longest_default_s: float = 0) -> Measurement:
    """The default limit grows to what the search needs, as far as `longest_default_s`."""
    context.budget.change_default(_SEARCH_LIMIT_S)
    return _RateSearch(context, case, objective, longest_default_s).measure()
