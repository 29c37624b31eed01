"""The one decision about a whole command. The exit code and every opening sentence read it."""

from collections.abc import Sequence
from enum import IntEnum

from ortperf.schema.checks import Check, CheckKind, Outcome
from ortperf.schema.summary import Summary

_WORST_FIRST: tuple[Outcome, ...] = ("incomplete", "error", "fail", "undecided", "pass")
_GRAVEST_FIRST: tuple[CheckKind, ...] = ("runs", "outputs", "quality", "speed", "budget", "objective", "search")


class ExitCode(IntEnum):
    """What a command exits with. Wrong usage is 2, and comes with its error."""

    DONE = 0
    ERROR = 1
    LIMIT_MISSED = 3
    OUTPUTS_DIFFER = 4
    UNDECIDED = 5
    INTERRUPTED = 130


_EXIT_CODES: dict[Outcome | None, ExitCode] = {
    None: ExitCode.DONE,
    "pass": ExitCode.DONE,
    "error": ExitCode.ERROR,
    "fail": ExitCode.LIMIT_MISSED,
    "undecided": ExitCode.UNDECIDED,
    "incomplete": ExitCode.INTERRUPTED,
}


def worst_first(checks: Sequence[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: (_WORST_FIRST.index(check.outcome), _GRAVEST_FIRST.index(check.kind)))


def outcome_of(checks: Sequence[Check]) -> Outcome | None:
    """Everything that was asked for has a Check, so a command passes only if each of those does."""
    return worst_first(checks)[0].outcome if checks else None


def exit_code(summary: Summary) -> int:
    if summary.recording and summary.recording.exit_code:
        return summary.recording.exit_code
    if summary.outcome == "fail" and summary.checks[0].kind in ("outputs", "quality"):
        return ExitCode.OUTPUTS_DIFFER.value
    return _EXIT_CODES[summary.outcome].value
