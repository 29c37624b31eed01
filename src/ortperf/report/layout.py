"""Chooses the Document that suits a result."""

from ortperf.report.comparison import comparison_document
from ortperf.report.document import Document
from ortperf.report.single import single_document
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary


def document_for(measurement: Measurement, summary: Summary) -> Document:
    if summary.comparisons:
        return comparison_document(measurement, summary)
    return single_document(measurement, summary)


def remarks(summary: Summary) -> list[tuple[str, str]]:
    """Notes, findings and errors, each with its tag. With several Cases, a remark names those that it is about."""
    about: dict[tuple[str, str], list[str]] = {("note", note): [] for note in summary.notes}
    for finding in summary.findings:
        labels = about.setdefault((finding.code, finding.message), [])
        labels += [] if finding.case is None else [summary.cases[finding.case].label]
    for case in summary.cases:
        for difference in case.differences:
            about.setdefault(("differs", difference), []).append(case.label)
        if case.error:
            about.setdefault(("error", case.error), []).append(case.label)
    return [
        (tag, f"[{'; '.join(labels)}] {text}" if 0 < len(labels) < len(summary.cases) else text)
        for (tag, text), labels in about.items()
    ]
