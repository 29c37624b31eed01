"""For how long a Case is slower after another has had the processor, from the untimed runs that begin its turns."""

from collections.abc import Sequence
from statistics import median

from ortperf.schema.measurement import Replicate

_MOST_RUNS_FOLLOWED = 64
_LEAST_SWITCHES = 2  # In a round.
_LEAST_ROUNDS = 3
_RECENT_ROUNDS = 9
_NOTABLY_SLOWER = 1.03
_DIGITS = 3


def _medians_by_place(rows: Sequence[Sequence[float]]) -> list[float]:
    """As far as most of the rows reach."""
    places = min(_MOST_RUNS_FOLLOWED, int(median(map(len, rows))))
    return [round(median(row[place] for row in rows if place < len(row)), _DIGITS) for place in range(places)]


def cold_ratios(switches: Sequence[Sequence[float]]) -> list[float]:
    """Of one round. Each switch has its untimed runs, over the same run before the switch."""
    return _medians_by_place(switches) if len(switches) >= _LEAST_SWITCHES else []


def cold_ns(rounds: Sequence[Replicate], latency_ns: int) -> int | None:
    """The untimed running that gets past the slow runs. None unless the rounds have shown where those end."""
    measured = [replicate.cold_ratios for replicate in rounds if replicate.cold_ratios][-_RECENT_ROUNDS:]
    if len(measured) < _LEAST_ROUNDS:
        return None
    ratios = _medians_by_place(measured)
    slow_runs = next((place for place, ratio in enumerate(ratios) if ratio <= _NOTABLY_SLOWER), None)
    if not slow_runs:
        return slow_runs
    return int((sum(ratios[:slow_runs]) - ratios[slow_runs - 1] / 2) * latency_ns)  # The last has begun by then.
