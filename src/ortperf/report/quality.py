"""What every report says of the answers: their loss, their figures, the worst examples and the nodes to blame."""

from collections.abc import Iterator

from ortperf.report.document import Document, Table
from ortperf.schema import figures
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.comparison import Comparison
from ortperf.schema.metrics import METRICS
from ortperf.schema.plan import Plan
from ortperf.schema.summary import Summary

_EXAMPLES_LISTED = 5
_EXAMPLES_ON_PAGE = 10
_CULPRITS_LISTED = 5
_CASES_DETAILED = 3
_TEXT_CHARACTERS = 80


def has_other_answers(summary: Summary, index: int) -> bool:
    return any(finding.case == index and finding.code == "answers-differ" for finding in summary.findings)


def has_broken_base(summary: Summary, comparison: Comparison) -> bool:
    """A loss against such a base would blame the wrong side."""
    return any(finding.case == comparison.base and finding.code == "broken-output" for finding in summary.findings)


def shows_quality(plan: Plan, summary: Summary, comparison: Comparison) -> bool:
    """Two settings of one model should give the same answers, so that needs no word unless it was asked for."""
    base, case = plan.cases[comparison.base], plan.cases[comparison.case]
    is_asked = case.quality is not None and case.quality.is_asked
    are_other_files = base.digests != case.digests
    is_wanted = is_asked or are_other_files or has_other_answers(summary, comparison.case)
    return is_wanted and summary.cases[comparison.case].quality is not None


def loss_sentence(plan: Plan, summary: Summary, comparison: Comparison) -> str:
    case = summary.cases[comparison.case]
    base = summary.cases[comparison.base].label
    if case.quality is None or case.quality.loss is None:
        cause = case.quality.unjudged if case.quality else comparison.unchecked
        return f"The answers of {case.label} cannot be compared with those of {base}. {cause or ''}".strip()
    generated = " These inputs are generated." if plan.cases[comparison.base].workload.generated else ""
    unjudged = f" That leaves some out: {case.quality.unjudged}" if case.quality.unjudged else ""
    return f"Against {base}, {case.label} {figures.loss_clause(case.quality)}.{unjudged}{generated}"


def quality_cells(case: CaseSummary, with_intervals: bool = True) -> dict[str, str]:
    """By heading. Every Case has the same headings."""
    phrase = figures.with_interval if with_intervals else figures.value
    cells = {"loss": phrase(case.quality.loss if case.quality else None, figures.FORMATTERS["share"])}
    for metric in METRICS.values():
        if metric.holder == "quality":
            cells[metric.label] = phrase(metric.of(case), figures.FORMATTERS[metric.unit])
    return {name: "" if cell == "-" else cell for name, cell in cells.items()}


def _short(text: str | None) -> str:
    return (text or "") if len(text or "") <= _TEXT_CHARACTERS else f"{(text or '')[:_TEXT_CHARACTERS]}..."


def _text_table(rows: list[dict[str, str]], title: str) -> Table:
    table = Table.of(rows, title)
    table.text_columns = tuple(range(len(table.columns)))
    return table


def _worst_table(summary: Summary, index: int, most: int) -> Iterator[Table]:
    case = summary.cases[index]
    comparison = summary.comparison_of(index)
    if case.quality is None or not case.quality.worst:
        return
    rows = [
        {
            "example": worst.data_set or "the only one",
            "text": _short(worst.text),
            "expected": _short(worst.expected),
            **({f"{summary.cases[comparison.base].label} ": _short(worst.reference)} if comparison else {}),
            f"{case.label}  ": _short(worst.answer),  # The spaces keep a label apart from the other headings.
        }
        for worst in case.quality.worst[:most]
    ]
    table = _text_table(rows, f"The worst examples of {case.label}, in '{case.quality.output}'")
    table.columns = [column.strip() for column in table.columns]
    yield table


def _culprit_table(case: CaseSummary, blamed: CaseSummary) -> Iterator[Table]:
    rows = [
        [culprit.node, culprit.op, f"{culprit.share:.0%}", culprit.finding or ""]
        for culprit in case.culprits[:_CULPRITS_LISTED]
    ]
    if rows:
        table = Table.of([dict(zip(("node", "operator", "share", "cause"), row, strict=True)) for row in rows])
        table.title = f"The nodes that add the error of {blamed.label}"
        table.text_columns = (0, 1, 3)
        yield table


def detail_tables(summary: Summary, indexes: list[int], roomy: bool) -> Iterator[Table]:
    for index in indexes[:_CASES_DETAILED]:
        case = summary.cases[index]
        comparison = summary.comparison_of(index)
        if comparison and has_broken_base(summary, comparison):
            yield from _culprit_table(case, summary.cases[comparison.base])
            continue
        yield from _worst_table(summary, index, _EXAMPLES_ON_PAGE if roomy else _EXAMPLES_LISTED)
        yield from _culprit_table(case, case)


def with_answers(report: Document, plan: Plan, summary: Summary, roomy: bool) -> Document:
    """For a report on speed. Answers that differ much lead it, and bring their worst examples."""
    with_sound_base = [one for one in summary.comparisons if not has_broken_base(summary, one)]
    differing = [one for one in with_sound_base if has_other_answers(summary, one.case)]
    told = {check.case for check in summary.checks if check.kind == "quality"}
    report.conclusions[:0] = [loss_sentence(plan, summary, one) for one in differing if one.case not in told]
    on_real_data = [one.case for one in differing if not plan.cases[one.base].workload.generated]
    report.tables += detail_tables(summary, on_real_data, roomy)
    if on_real_data:
        report.facts.insert(
            0, ("Answers", "To find the node that changes them, run 'ortperf accuracy' on the same models.")
        )
    return report
