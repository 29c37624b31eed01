"""The sentences that open a report: its outcome, and the Checks that led to it."""

from ortperf.schema.checks import Outcome
from ortperf.schema.summary import Summary
from ortperf.units import plural

OUTCOME_WORDS: dict[Outcome, str] = {
    "pass": "Passed",
    "fail": "Failed",
    "undecided": "Undecided",
    "incomplete": "Incomplete",
    "error": "Error",
}

_CHECKS_LISTED = 6


def _passing_sentences(summary: Summary, lists_passes: bool) -> list[str]:
    """A search that has only found its answer opens with that answer, which its view gives."""
    limits = [check for check in summary.checks if check.kind not in ("runs", "search")]
    if len(limits) > 1:
        details = [check.message for check in limits] if lists_passes and len(limits) <= _CHECKS_LISTED else []
        count = "both" if len(limits) == 2 else f"all {len(limits)}"
        return [f"{OUTCOME_WORDS['pass']}: {count} limits are met.", *details]
    checks = limits or [check for check in summary.checks if check.kind == "runs"]
    return [f"{OUTCOME_WORDS['pass']}: {check.message}" for check in checks]


def opening_sentences(summary: Summary, lists_passes: bool = True) -> list[str]:
    """Empty if nothing was asked, and nothing went wrong. The first is about the Check that decided the outcome."""
    if summary.outcome == "pass":
        return _passing_sentences(summary, lists_passes)
    checks = [check for check in summary.checks if check.outcome != "pass" or (lists_passes and check.kind != "search")]
    if summary.outcome == "incomplete":  # What had not been shown by then needs no more words.
        checks = [check for check in checks if check.outcome not in ("undecided", "pass")]
    elif summary.outcome == "error":
        failed = {None, *(check.case for check in checks if check.outcome == "error")}
        checks = [check for check in checks if check.outcome != "undecided" or check.case not in failed]
    sentences = [
        check.message if check.outcome == "pass" else f"{OUTCOME_WORDS[check.outcome]}: {check.message}"
        for check in checks[:_CHECKS_LISTED]
    ]
    if len(checks) > _CHECKS_LISTED:
        sentences.append(f"And {plural(len(checks) - _CHECKS_LISTED, 'more check')}, which --json lists.")
    return sentences
