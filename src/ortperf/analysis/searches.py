"""Whether a search for something better has found its answer, or has only run out of time."""

import math
from collections.abc import Sequence

from ortperf.analysis.timing.precision import seconds_to_reach, time_advice
from ortperf.schema.checks import Check, Outcome
from ortperf.schema.comparison import Comparison
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Replicate
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Plan
from ortperf.units import WIDEST_MARGIN, in_words, plural

# The question stays open while a candidate's ratio seems to be below the first, or may be below the second.
_SEEMING_GAIN = 0.95
_POSSIBLE_GAIN = 0.75
_SETTLING_SHARE = 0.5  # Of the distance from the ratio to 1.
_FINEST_MARGIN = 0.02
_TIME_OVER_CONFIRMATION = 3  # The last comparison gets about a third of the time limit.
_NAMES_LISTED = 4


def search_check(outcome: Outcome, case: int | None, message: str, needs_time: bool = False) -> Check:
    return Check(
        kind="search", outcome=outcome, case=case, asked="the best choice", message=message, needs_time=needs_time
    )


def may_still_win(ratio: Estimate | None) -> bool:
    """For a candidate that has not been confirmed."""
    return ratio is not None and (ratio.value < _SEEMING_GAIN or (ratio.low or 0) < _POSSIBLE_GAIN)


def unconfirmed(plan: Plan, label: str, comparison: Comparison, rounds: Sequence[Replicate]) -> Check:
    """Names the likely winner, and the time that would settle it."""
    ratio = comparison.ratio
    assert ratio
    speed = f"{1 / ratio.value:.2f}x as fast"
    if (ratio.half_width or 0) > WIDEST_MARGIN:
        speed += " in too few runs"
    elif ratio.low and ratio.high:
        speed += f" ({1 / ratio.high:.2f} to {1 / ratio.low:.2f})"
    chance = "is the likely winner" if ratio.value < _SEEMING_GAIN else "may still be much faster"
    message = f"{label} {chance}, at {speed}, but that is not confirmed."
    if not plan.study.interrupted and not plan.study.errors:
        wanted = _SETTLING_SHARE * max(_FINEST_MARGIN, abs(math.log(min(ratio.value, _SEEMING_GAIN))))
        stage_s = seconds_to_reach(wanted, ratio.half_width, rounds, plan.stopping)
        seconds = max(stage_s, _TIME_OVER_CONFIRMATION * seconds_to_reach(wanted, ratio.half_width, rounds, Stopping()))
        message += f" {time_advice(seconds, ratio.half_width, rounds, plan.stopping)}"
    return search_check("undecided", comparison.case, message, needs_time=True)


def untried(plan: Plan, noun: str) -> Check:
    names = plan.study.untried
    listed = in_words(names) if len(names) <= _NAMES_LISTED else f"{', '.join(names[:_NAMES_LISTED])} and others"
    seconds = math.ceil(_TIME_OVER_CONFIRMATION * plan.stopping.max_time)
    message = f"there was no time to try {plural(len(names), noun)}: {listed}. Try --max-time {seconds}."
    return search_check("undecided", None, message, needs_time=True)
