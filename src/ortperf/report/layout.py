"""The parts of a result's report: its Document, charts, remarks and appendix."""

from collections import defaultdict
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from ortperf.report.budgets import budget_sentences
from ortperf.report.document import Document, Remark, Table
from ortperf.report.formats.image import Spec
from ortperf.report.phrases import dateline, listing
from ortperf.report.views.inputs import input_table
from ortperf.schema.measurement import Machine, Measurement
from ortperf.schema.summary import Summary
from ortperf.units import byte_size

if TYPE_CHECKING:
    from ortperf.report.charts.style import Chart

_FAILURE_TAGS = ("error", "differs")
# A large sweep can have a remark for each Case. Past these counts for one tag, the rest are only counted.
_FINDINGS_LISTED = 2
_NOTES_AND_FAILURES_LISTED = 8
_LABELS_LISTED = 3


class View(Protocol):
    """What the module of a study in report/views/ has. The module is named as the study's kind."""

    def document(self, measurement: Measurement, summary: Summary, roomy: bool) -> Document:
        """`roomy` is true for a page, which has room for more than one screen."""

    def charts(self, measurement: Measurement, summary: Summary) -> "list[Chart | None]":
        """The main chart is first. None stands for one that has nothing to show.

        It imports report.charts only when it is called, since Altair is an extra and slow to import.
        """


def _view_of(measurement: Measurement) -> View:
    return cast(View, import_module(f"ortperf.report.views.{measurement.plan.study.kind}"))


def document_for(measurement: Measurement, summary: Summary, roomy: bool = False) -> Document:
    document = _view_of(measurement).document(measurement, summary, roomy)
    if measurement.plan.study.kind != "check":  # Its table holds them.
        document.conclusions[:0] = budget_sentences(summary)
    document.dateline = dateline(summary)
    return document


def charts_for(measurement: Measurement, summary: Summary) -> list[Spec]:
    """The charts as Vega-Lite specifications. The first is the one that --plot draws. It needs the [report] extra."""
    if not any(case.runs for case in summary.cases):
        return []
    from ortperf.report.charts.style import finished

    charts = _view_of(measurement).charts(measurement, summary)
    return [finished(chart) for chart in charts if chart is not None]


def _machine_cells(machine: Machine) -> tuple[str, ...]:
    return (
        machine.cpu,
        f"{machine.usable_cpus} of {machine.logical_cpus}",
        byte_size(machine.memory_bytes),
        machine.system,
        " ".join(machine.instruction_sets),
    )


def appendix(measurement: Measurement) -> list[Table]:
    """The machines, and the first Case's inputs in full."""
    distinct_rows = dict.fromkeys(_machine_cells(replicate.machine) for replicate in measurement.replicates)
    columns = ["processor", "usable CPUs", "memory", "system", "instruction sets"]
    machines = Table.of_text(columns, [list(row) for row in distinct_rows])
    return [machines, input_table(measurement.plan.cases[0])]


def _labels_by_remark(summary: Summary) -> dict[Remark, list[str]]:
    """Each distinct remark, with the labels of the Cases that it is about."""
    labels: dict[Remark, list[str]] = {("note", note): [] for note in summary.notes}
    for finding in summary.findings:
        finding_labels = labels.setdefault((finding.code, finding.message), [])
        if finding.case is not None:
            finding_labels.append(summary.cases[finding.case].label)
    for case in summary.cases:
        for difference in case.differences:
            labels.setdefault(("differs", difference), []).append(case.label)
        if case.error:
            labels.setdefault(("error", case.error), []).append(case.label)
    return labels


def _shortened(tag: str, texts: list[str]) -> list[str]:
    most = _NOTES_AND_FAILURES_LISTED if tag in ("note", *_FAILURE_TAGS) else _FINDINGS_LISTED
    if len(texts) <= most:
        return texts
    return [*texts[:most], f"And {len(texts) - most} more like these, which --json lists."]


def remarks(summary: Summary) -> list[Remark]:
    """Notes, findings and, last of all, failures. A remark about only some of the Cases names them."""
    texts_by_tag = defaultdict(list)
    for (tag, text), labels in _labels_by_remark(summary).items():
        is_about_some = 0 < len(labels) < len(summary.cases)
        texts_by_tag[tag].append(f"[{listing(labels, _LABELS_LISTED)}] {text}" if is_about_some else text)
    tags = sorted(texts_by_tag, key=lambda tag: tag in _FAILURE_TAGS)
    return [(tag, text) for tag in tags for text in _shortened(tag, texts_by_tag[tag])]
