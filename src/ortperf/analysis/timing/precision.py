"""How precise a group's answer is so far, and what more precision would cost."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ortperf.analysis.rounds import LEAST_ROUNDS, rounds_of_part, timed_rounds
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Replicate
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case
from ortperf.units import margin

_MEAN_TOLERANCE = 3  # A mean is noisier than a median, so its ratio may be this many times less precise.
_PLAIN_REACHES = 2  # A plain ratio is this many times as far from 1 as its interval reaches. Chance seldom does that.
LONGEST_ADVICE_S = 600  # Nobody is told to wait for longer than ten minutes.
_FALLBACK_ADVICE_S = 60
_ROUNDS_TO_ADVISE = 10  # Where so few rounds ran that their spread says nothing, the advice is for this many.
_ROUNDS_TO_EXTRAPOLATE = 4
_ADVICE_MARGIN = 1.3  # The guess is rough, and too short a time would waste a whole measurement.


class Precision(NamedTuple):
    """Relative half-widths. `half_width` is of a lone Case's median, or else of the least certain ratio."""

    half_width: float | None = None
    mean_half_width: float | None = None  # Of the least certain ratio of means.
    is_plain: bool = False  # Every ratio is so far from 1 that no narrower interval would change its verdict.

    def meets(self, wanted: float) -> bool:
        if self.half_width is None or self.half_width > wanted:
            return False
        return self.mean_half_width is None or self.mean_half_width <= _MEAN_TOLERANCE * wanted


def _widest(ratios: list[Estimate | None]) -> float | None:
    widths = [ratio.half_width for ratio in ratios if ratio and ratio.half_width is not None]
    return max(widths) if len(widths) == len(ratios) else None


def _is_plain(ratio: Estimate | None) -> bool:
    if ratio is None or not ratio.low or not ratio.high:
        return False
    reach = math.log(ratio.high / ratio.low) / 2
    return abs(math.log(ratio.value)) >= _PLAIN_REACHES * reach


def group_precision(cases: Sequence[Case], replicates: Sequence[Sequence[Replicate]]) -> Precision:
    """`replicates` has those of each Case. The first Case is the base."""
    # These need NumPy, which a measurement of one round never imports.
    from ortperf.analysis.timing.data_sets import median_latency
    from ortperf.analysis.timing.ratios import PairedRatios, confidence_for

    if len(cases) == 1:
        rounds = timed_rounds(replicates[0])
        return Precision(median_latency(cases[0].workload, rounds).half_width if rounds else None)
    confidence = confidence_for(len(cases) - 1)
    comparisons = [
        PairedRatios(replicates[0], rounds, case.has_data_of(cases[0]), confidence)
        for case, rounds in zip(cases[1:], replicates[1:], strict=True)
    ]
    latencies = [ratios.latency() for ratios in comparisons]
    for part in replicates[0][0].blocks[0].parts if timed_rounds(replicates[0][:1]) else ():
        base, *others = (rounds_of_part(rounds, part) for rounds in replicates)
        latencies += [PairedRatios(base, rounds, True, confidence).latency() for rounds in others]
    means = [ratios.mean() for ratios in comparisons]
    return Precision(_widest(latencies), _widest(means), is_plain=all(map(_is_plain, latencies)))


def _spent_s(rounds: Sequence[Replicate]) -> float:
    return sum(replicate.round_ns for replicate in rounds) / 1e9


def _rounded_up(seconds: float) -> int:
    """To two digits, since it is a guess."""
    step: int = 10 ** max(0, int(math.log10(max(1.0, seconds))) - 1)
    return math.ceil(seconds / step) * step


def seconds_to_reach(wanted: float, reached: float | None, rounds: Sequence[Replicate], stopping: Stopping) -> int:
    """The time limit that would narrow an interval to `wanted`. Intervals narrow with the square root of the time."""
    if reached is None or len(rounds) < _ROUNDS_TO_EXTRAPOLATE:
        growth = _ROUNDS_TO_ADVISE / len(rounds)
    else:
        growth = max(LEAST_ROUNDS / len(rounds), (math.asinh(reached) / wanted) ** 2)
    is_fixed = stopping.runs or stopping.duration
    least_s = Stopping().max_time if is_fixed else max(Stopping().max_time, 2 * stopping.max_time)
    return _rounded_up(max(least_s, _ADVICE_MARGIN * growth * _spent_s(rounds)))


def time_advice(seconds: int, reached: float | None, rounds: Sequence[Replicate], stopping: Stopping) -> str:
    """A sentence that gives the time limit to try, or says that no sensible one is enough."""
    in_place = ""
    if stopping.runs:
        in_place = " in place of --runs"
    elif stopping.duration:
        in_place = " in place of --duration"
    if seconds <= LONGEST_ADVICE_S or reached is None or len(rounds) < _ROUNDS_TO_EXTRAPOLATE:
        return f"Try --max-time {seconds}{in_place}."
    refusal = "This machine cannot reach the needed precision in ten minutes"
    if _spent_s(rounds) > _FALLBACK_ADVICE_S / 2:
        return f"{refusal}. Use a quieter one, or settle for this interval."
    reachable = math.sinh(math.asinh(reached) * math.sqrt(_spent_s(rounds) / _FALLBACK_ADVICE_S))
    return f"{refusal}. --max-time {_FALLBACK_ADVICE_S}{in_place} should give about {margin(reachable)}."
