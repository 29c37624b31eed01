"""The parts of a result's report: its Document, charts, remarks and appendix."""

from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from typing import Protocol, cast

from ortperf.report.document import FAILURE_TAGS, Chart, Document, Remark, Table
from ortperf.report.formats.image import Spec
from ortperf.report.opening import opening_sentences
from ortperf.report.phrases import dateline, listing
from ortperf.report.views.inputs import input_table
from ortperf.schema.findings import Finding
from ortperf.schema.measurement import Machine, Measurement
from ortperf.schema.summary import Summary
from ortperf.units import byte_size

# These say something of their own for each Case. Past this count for one tag, the rest are only counted.
_TAGS_LISTED_IN_FULL = ("note", "guessed-size", "degenerate-input", *FAILURE_TAGS)
_REMARKS_LISTED = 8
_LABELS_LISTED = 3


class View(Protocol):
    """What the module of a study in report/views/ has. The module is named as the study's kind."""

    def document(self, measurement: Measurement, summary: Summary, roomy: bool) -> Document:
        """`roomy` is true for a page, which has room for more than one screen."""

    def charts(self, measurement: Measurement, summary: Summary) -> list[Chart | None]:
        """The main chart is first. None stands for one that has nothing to show.

        It imports report.charts only when it is called, since Altair is an extra and slow to import.
        """


def _view_of(measurement: Measurement) -> View:
    return cast(View, import_module(f"ortperf.report.views.{measurement.plan.study.kind}"))


def _has_one_set_of_inputs(measurement: Measurement) -> bool:
    if measurement.plan.study.recording:
        return False
    first, *others = measurement.plan.cases
    return first.workload.sets == 1 and all(case.workload.inputs == first.workload.inputs for case in others)


def document_for(measurement: Measurement, summary: Summary, roomy: bool = False) -> Document:
    document = _view_of(measurement).document(measurement, summary, roomy)
    opening = opening_sentences(summary, lists_passes=not document.shows_checks)
    broken = [finding.message for finding in summary.findings if finding.code == "broken-output"]
    first_paragraph = " ".join([*opening[:1], *broken, *document.warnings])
    document.conclusions[:0] = filter(None, [first_paragraph, *opening[1:]])
    document.dateline = dateline(summary)
    if roomy:  # The appendix has these in full.
        in_appendix = ("Machine", "Inputs") if _has_one_set_of_inputs(measurement) else ("Machine",)
        document.facts = [(name, text) for name, text in document.facts if name not in in_appendix]
    return document


def charts_for(measurement: Measurement, summary: Summary) -> list[Spec]:
    """The charts as Vega-Lite specifications. The first is the one that --plot draws. It needs the [report] extra."""
    has_recorded_models = summary.recording and summary.recording.models
    if not has_recorded_models and not any(case.runs or case.quality for case in summary.cases):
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
    """The machines and, if every run had the same, the inputs."""
    if not measurement.replicates:
        return []
    distinct_rows = dict.fromkeys(_machine_cells(replicate.machine) for replicate in measurement.replicates)
    columns = ["processor", "usable CPUs", "memory", "system", "instruction sets"]
    machines = Table.of_text(columns, [list(row) for row in distinct_rows])
    return [machines, input_table(measurement.plan.cases[0])] if _has_one_set_of_inputs(measurement) else [machines]


def _findings_to_show(summary: Summary) -> Iterator[Finding]:
    """The JSON has them all. A missing tail matters only to a budget, and drift adds nothing on a noisy machine."""
    lacks_a_tail = {budget.case for budget in summary.budgets if budget.figure is None}
    noisy_cases = {finding.case for finding in summary.findings if finding.code == "noisy-machine"}
    for finding in summary.findings:
        if finding.code == "few-samples" and finding.case not in lacks_a_tail:
            continue
        if finding.minor:
            continue
        if finding.code == "drift" and finding.case in noisy_cases:
            continue
        yield finding


def _labels_by_remark(summary: Summary) -> dict[Remark, list[str]]:
    """Each distinct remark, with its Cases' labels."""
    labels: dict[Remark, list[str]] = {("note", note): [] for note in summary.notes}
    for finding in _findings_to_show(summary):
        finding_labels = labels.setdefault((finding.code, finding.message), [])
        if finding.case is not None:
            finding_labels.append(summary.cases[finding.case].label)
    for check in summary.checks:
        if check.kind == "runs" and check.outcome == "error" and check.case is None:
            labels.setdefault(("error", check.message), [])
    is_cut_short = summary.outcome == "incomplete"
    has_failed = {check.case for check in summary.checks if check.outcome == "error"}
    for index, case in enumerate(summary.cases):
        for difference in case.differences:
            labels.setdefault(("differs", difference), []).append(case.label)
        if case.error and (case.runtime_version or index in has_failed or not is_cut_short):  # Or else it never began.
            labels.setdefault(("error", case.error), []).append(case.label)
    return labels


def _naming(labels: list[str], text: str, summary: Summary) -> str:
    """A remark about only some of the Cases names them."""
    return f"[{listing(labels, _LABELS_LISTED)}] {text}" if 0 < len(labels) < len(summary.cases) else text


def _texts(tag: str, labels_by_text: dict[str, list[str]], summary: Summary) -> list[str]:
    """A kind of finding takes one line, which quotes its first Case and names the others."""
    texts = [_naming(labels, text, summary) for text, labels in labels_by_text.items()]
    _, *later_labels = labels_by_text.values()
    others = list(dict.fromkeys(label for labels in later_labels for label in labels))
    if others and tag not in _TAGS_LISTED_IN_FULL:
        return [f"{texts[0]} Also seen, with other figures, for {listing(others, _LABELS_LISTED)}."]
    if len(texts) <= _REMARKS_LISTED:
        return texts
    return [*texts[:_REMARKS_LISTED], f"And {len(texts) - _REMARKS_LISTED} more like these, which --json lists."]


def remarks(summary: Summary) -> list[Remark]:
    """Notes, findings and, last of all, failures."""
    by_tag: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for (tag, text), labels in _labels_by_remark(summary).items():
        by_tag[tag][text] = labels
    tags = sorted(by_tag, key=lambda tag: tag in FAILURE_TAGS)
    return [(tag, text) for tag in tags for text in _texts(tag, by_tag[tag], summary)]
