"""Findings about the processor that a Case ran on."""

from collections.abc import Sequence
from statistics import median

from ortperf.analysis.emulation import emulator_of
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Case
from ortperf.units import figure, in_words, plural

_LEAST_CLOCK_FALL = 0.1
_ADVICE = "Cool it or check its power supply. For the speed that it can keep up, try --duration 60."


def emulated(case: Case, rounds: Sequence[Replicate]) -> str | None:
    emulator = emulator_of(case, rounds[0].machine)
    if emulator is None:
        return None
    return f"This ran under {emulator}, so its times and memory say nothing of real hardware. Its outputs still count."


def throttled(rounds: Sequence[Replicate]) -> str | None:
    held_back = [replicate for replicate in rounds if replicate.cpu_throttling]
    if held_back:
        causes = in_words(sorted({cause for replicate in held_back for cause in replicate.cpu_throttling}))
        share = f"{len(held_back)} of {plural(len(rounds), 'round')}"
        return f"The processor was throttled in {share}, because of {causes}. {_ADVICE}"
    clocks_ghz = [clock_hz / 1e9 for replicate in rounds for clock_hz in replicate.cpu_clocks_hz]
    half = len(clocks_ghz) // 2
    early, late = clocks_ghz[:half], clocks_ghz[half:]
    # A clock that only wanders, as between big and little cores, comes back to its early values.
    if not half or median(late) > (1 - _LEAST_CLOCK_FALL) * median(early) or max(late) >= max(early):
        return None
    return f"The processor's clock fell from {figure(median(early))} to {figure(median(late))} GHz. {_ADVICE}"
