"""Findings about a comparison."""

from ortperf.analysis.identity import changed_conditions
from ortperf.analysis.timing.comparisons import unsettled_ratio
from ortperf.analysis.timing.precision import time_advice
from ortperf.schema.comparison import Comparison
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Replicate
from ortperf.schema.metrics import METRICS
from ortperf.schema.plan import Plan
from ortperf.units import precision_text

_TAIL_GAP = 1.1  # The ratio of the mean or of p90 must be shown to be this far from the main ratio to be worth a word.


def _is_apart(tail: Estimate | None, main: Estimate) -> bool:
    if tail is None or tail.low is None or tail.high is None or main.low is None or main.high is None:
        return False
    return tail.low > max(_TAIL_GAP * main.value, main.high) or tail.high < min(main.value / _TAIL_GAP, main.low)


def tail_differs(found: Comparison, main: Estimate) -> str | None:
    latency_ratios = {name: entry.ratio for name, entry in found.metrics.items() if METRICS[name].is_latency}
    apart = {name: ratio for name, ratio in latency_ratios.items() if ratio and _is_apart(ratio, main)}
    if not apart:
        return None
    figures = " and ".join(f"{ratio.value:.2f} for the {name}" for name, ratio in apart.items())
    worse = any(ratio.value > main.value for ratio in apart.values())
    return (
        f"The ratio is {main.value:.2f}, but {figures}: its slowest runs compare {'worse' if worse else 'better'} "
        "than its typical ones. Decide by the figure that your service is held to."
    )


def imprecise(found: Comparison, plan: Plan, rounds: list[Replicate]) -> str | None:
    unsettled = unsettled_ratio(found, plan.limit_of(found.case))
    if unsettled is None or found.seconds_to_settle is None:
        return None
    reached = unsettled.ratio.half_width
    advice = time_advice(found.seconds_to_settle, reached, rounds, plan.stopping)
    return f"{unsettled.subject} {precision_text(reached, len(rounds))}, which does not settle it. {advice}"


def unpaired(base: Replicate, case: Replicate) -> str:
    changes = changed_conditions(base.conditions, case.conditions)
    likeness = f"They also differ in {', '.join(changes)}." if changes else "The machine and runtime look the same."
    return (
        "These were measured at different times, and a machine's speed changes by more than the interval shows. "
        f"{likeness} To be sure, compare the models in one command."
    )
