"""How a diagnosis names the time at stake, and its cure."""

from ortperf.units import percent


def stake(subject: str, share: float | None) -> str:
    return "" if share is None else f" {subject} {percent(share)} of the time."


def cure(text: str, remedy: str) -> str:
    return f" {text} (in 'ortperf optimize': {remedy})."
