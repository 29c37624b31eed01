"""Chooses the Document that suits a result."""

from collections import Counter

from ortperf.report.document import Document, Table
from ortperf.report.phrases import dateline
from ortperf.report.views.compare import comparison_document
from ortperf.report.views.inputs import input_tables
from ortperf.report.views.load import load_document
from ortperf.report.views.profile import profile_document
from ortperf.report.views.run import single_document
from ortperf.report.views.sweep import sweep_document
from ortperf.report.views.tune import tuning_document
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary
from ortperf.units import byte_size

_MOST_OF_A_KIND = 2


def document_for(measurement: Measurement, summary: Summary, roomy: bool = False) -> Document:
    by_kind = {"sweep": sweep_document, "tune": tuning_document, "load": load_document, "compare": comparison_document}
    if measurement.plan.study.kind == "profile":
        document = profile_document(measurement, summary, 4 if roomy else 1)
    else:
        document = by_kind.get(measurement.plan.study.kind, single_document)(measurement, summary)
    document.dateline = dateline(summary)
    return document


def appendix(measurement: Measurement) -> list[Table]:
    """The machines, and the first Case's inputs in full."""
    machines = dict.fromkeys(
        (
            each.cpu,
            f"{each.usable_cpus} of {each.logical_cpus}",
            byte_size(each.memory_bytes),
            each.system,
            " ".join(each.instruction_sets),
        )
        for each in (replicate.machine for replicate in measurement.replicates)
    )
    columns = ["processor", "usable CPUs", "memory", "system", "instruction sets"]
    return [
        Table(columns, list(map(list, machines)), text_columns=(0, 1, 2, 3, 4)),
        *input_tables(measurement.plan.cases[0])[:1],
    ]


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
    found, shown, totals = [], Counter[str](), Counter(tag for tag, _ in about)
    for (tag, text), labels in about.items():
        shown[tag] += 1
        names = "; ".join(labels[:3]) + (f"; and {len(labels) - 3} more" if len(labels) > 3 else "")
        most = _MOST_OF_A_KIND * (4 if tag in ("note", "error", "differs") else 1)
        if shown[tag] <= most:
            found.append((tag, f"[{names}] {text}" if 0 < len(labels) < len(summary.cases) else text))
        elif shown[tag] == totals[tag]:
            found.append((tag, f"And {totals[tag] - most} more like these, which --json lists."))
    order = list(totals)
    return sorted(found, key=lambda each: (each[0] in ("error", "differs"), order.index(each[0])))
