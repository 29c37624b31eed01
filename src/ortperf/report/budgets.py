"""Budgets in words."""

from ortperf.report import phrases
from ortperf.schema.budgets import QUANTITIES, read_budget
from ortperf.schema.summary import PERCENTILES, BudgetResult, GateOutcome, Summary
from ortperf.units import figure

OUTCOME_WORDS: dict[GateOutcome, str] = {"pass": "met", "fail": "MISSED", "undecided": "undecided"}

_SENTENCES_LISTED = 8


def measured_text(result: BudgetResult) -> str:
    """Such as '21.2 ms (20.9 ms to 21.6 ms)'."""
    budget = read_budget(result.budget)
    if result.figure is None:
        return "too few runs" if budget.metric in PERCENTILES else "not measured"
    quantity = QUANTITIES[budget.name]
    formatter = figure if quantity == "factor" else phrases.FORMATTERS[quantity]
    value = formatter(result.figure.value)
    if result.figure.low is None and result.figure.high is None:
        return f"{value} (one round gives no interval)"
    ends = {formatter(end) for end in (result.figure.low, result.figure.high) if end is not None}
    return value if ends <= {value} else f"{value} ({phrases.interval(result.figure, formatter)})"


def budget_sentence(result: BudgetResult, summary: Summary) -> str:
    subject = f" for {summary.cases[result.case].label}" if len(summary.cases) > 1 else ""
    advice = " More time may settle it: raise --max-time." if result.outcome == "undecided" else ""
    return f"Budget {result.budget}{subject}: {OUTCOME_WORDS[result.outcome]}, with {measured_text(result)}.{advice}"


def budget_sentences(summary: Summary) -> list[str]:
    """The missed ones first."""
    ordered = sorted(summary.budgets, key=lambda result: ["fail", "undecided", "pass"].index(result.outcome))
    sentences = [budget_sentence(result, summary) for result in ordered[:_SENTENCES_LISTED]]
    if len(ordered) > len(sentences):
        sentences.append(f"And {len(ordered) - len(sentences)} more budgets, which --json lists.")
    return sentences
