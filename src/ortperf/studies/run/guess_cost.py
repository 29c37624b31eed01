"""Times a model on other sizes than the guessed ones, to show how much the guess matters."""

import contextlib
from statistics import median

from msgspec.structs import replace

from ortperf.analysis.rounds import all_blocks, timed_rounds
from ortperf.engine.watcher import Watcher
from ortperf.errors import OrtperfError
from ortperf.planning.context import Context
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.options import Stopping, Traffic
from ortperf.schema.plan import Plan

_MOST_S = 1.5  # It is a side remark, and not worth a longer wait.
_RUNS = 3  # On each size. The ratio is only given to two digits.
_UNTIMED_RUNS = 3  # The first run, and one each to warm up and after a switch.
_LIKELY_GROWTH = 4  # Twice an image's sides, or twice the length of an attention.
_START_S = 0.1  # Of a worker.
_LEAST_TIMED_S = 0.02  # So that a tiny model's ratio is not that of a few cold runs.


def _median_s(replicates: list[Replicate]) -> float:
    return median(sample for block in all_blocks(timed_rounds(replicates)) for sample in block.samples_ns) / 1e9


def _is_cheap(context: Context, measurement: Measurement) -> bool:
    """A time limit that the user gave is never passed for it."""
    load_s = (measurement.replicates[0].load_ns or 0) / 1e9
    runs_s = (_RUNS + _UNTIMED_RUNS) * (1 + _LIKELY_GROWTH) * _median_s(measurement.replicates)
    allowed_s = _MOST_S if context.budget.is_default else min(_MOST_S, context.budget.left_s)
    return 2 * (_START_S + load_s) + runs_s <= allowed_s


def _time_ratio(context: Context, measurement: Measurement, dims: dict[str, int]) -> float | None:
    """The two sizes take turns in one round. None if either fails."""
    (case,) = measurement.plan.cases
    (model,) = context.models
    options = context.options
    unchanged = {key: size for key, size in case.workload.guessed.items() if key not in dims}
    inputs = replace(options.inputs, dims=options.inputs.dims | unchanged | dims)
    other = context.preparer.case(model, replace(options, inputs=inputs), "other sizes")
    if other.workload.error:
        return None
    runs = max(_RUNS, round(_LEAST_TIMED_S / _median_s(measurement.replicates)))
    stopping = Stopping(runs=runs, rounds=1, max_time=_MOST_S, timeout=_MOST_S)
    cases = [replace(one, traffic=Traffic()) for one in (case, other)]
    plan = Plan(cases=cases, groups=[[0, 1]], stopping=stopping)
    sides = context.measure(plan, watcher=Watcher(), outputs="none").by_case()
    if not all(timed_rounds(replicates) for replicates in sides):
        return None
    return _median_s(sides[1]) / _median_s(sides[0])


def add_guess_cost(context: Context, measurement: Measurement) -> None:
    """For a Measurement of one Case, on generated inputs, where that takes little time."""
    workload = measurement.plan.cases[0].workload
    other_guess = workload.other_guess
    is_whole = timed_rounds(measurement.replicates) and not context.has_stopped
    if not other_guess or not workload.generated or not is_whole or context.options.compilation.compile_to:
        return
    with context.keeping_work(), contextlib.suppress(OrtperfError):  # The larger inputs may not fit in memory.
        if _is_cheap(context, measurement):
            other_guess.time_ratio = _time_ratio(context, measurement, other_guess.dims)
