"""A Summary as flat rows, one for each Case, for CSV and DataFrames."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import asdict

from ortperf.errors import MissingExtra
from ortperf.report.text import printable
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.comparison import Comparison
from ortperf.schema.estimate import Estimate
from ortperf.schema.metrics import METRICS, Metric
from ortperf.schema.recording import RecordedModel
from ortperf.schema.summary import Summary

Row = dict[str, object]

# Fields that become columns as they are.
_CASE_FIELDS = ("label", "status", "error", "runtime_version", "threads", "runs", "rounds", "outputs")
_QUEUEING_FIELDS = ("rate_per_s", "unfinished", "mean_waiting_s", "mean_service_s", "lateness_p99_s")
_GENERATION_FIELDS = ("prompt_tokens", "new_tokens", "batch", "cache_bytes_per_token", "verified", "prompts", "audio_s")
_RECORDED_FIELDS = (
    "name",
    "path",
    "swapped_for",
    "provider",
    "calls",
    "run_s",
    "load_s",
    "share",
    "sessions",
    "samples",
)
_COMPARISON_FIELDS = ("verdict", "gate", "max_abs_error", "max_rel_error", "cosine", "top1_agreement")

# Metrics after this one go at the end of a row, so that adding one moves no other column.
_LAST_LEADING_METRIC = "items_per_s"
_FORMULA_STARTS = ("=", "+", "-", "@")


def _estimate_columns(name: str, estimate: Estimate | None) -> Row:
    return {
        name: estimate.value if estimate else None,
        f"{name}_low": estimate.low if estimate else None,
        f"{name}_high": estimate.high if estimate else None,
    }


def _metric_columns(metrics: Iterable[Metric], case: CaseSummary) -> Row:
    row: Row = {}
    for metric in metrics:
        row |= _estimate_columns(metric.column, metric.of(case))
    return row


def _metric_ratio_columns(metrics: Iterable[Metric], comparison: Comparison | None) -> Row:
    row: Row = {}
    for metric in metrics:
        if metric.ratio_field == "metrics":
            row |= _estimate_columns(f"{metric.name}_ratio", metric.ratio_in(comparison) if comparison else None)
    return row


def _comparison_columns(comparison: Comparison | None) -> Row:
    """A base has no comparison of its own, so its cells are empty."""
    row = _estimate_columns("ratio", comparison.ratio if comparison else None)
    for name in _COMPARISON_FIELDS:
        row[name] = comparison[name] if comparison else None
    return row


def _case_row(summary: Summary, index: int) -> Row:
    case = summary.cases[index]
    comparison = summary.comparison_of(index)
    metrics = [
        metric
        for metric in METRICS.values()
        if metric.record_in(case) and (metric.holder != "quality" or metric.of(case))
    ]
    leading_count = list(METRICS).index(_LAST_LEADING_METRIC) + 1
    leading_metrics = metrics[:leading_count]
    trailing_metrics = metrics[leading_count:]

    row: Row = {name: case[name] for name in _CASE_FIELDS}
    row |= case.settings
    row |= _metric_columns(leading_metrics, case)
    if case.queueing:
        row |= {name: case.queueing[name] for name in _QUEUEING_FIELDS}
    if summary.best is not None:
        row["best"] = index == summary.best
    if summary.comparisons:
        row |= _comparison_columns(comparison)
        row |= _metric_ratio_columns(leading_metrics, comparison)
    row |= {"key": case.key, "data_sets": case.data_sets.count, "data_sets_timed": case.data_sets.timed}
    row["findings"] = " ".join(finding.code for finding in summary.findings if finding.case in (index, None))
    row |= _metric_columns(trailing_metrics, case)
    if summary.comparisons:
        row |= _metric_ratio_columns(trailing_metrics, comparison)
    if any(other.remedy for other in summary.cases):
        row |= {"remedy": case.remedy, "lossy": case.lossy, "obstacle": case.obstacle}
    if case.quality:
        row |= {
            "task": case.quality.task,
            "examples": case.quality.examples,
            **_estimate_columns("loss", case.quality.loss),
        }
    if case.device:
        row["device"] = case.device.name
    if case.generation:
        row |= {name: case.generation[name] for name in _GENERATION_FIELDS}
    if case.stream:
        row["hop_s"] = case.stream.hop_s
    if any(other.meets_slo is not None for other in summary.cases):
        row["meets_slo"] = case.meets_slo
    return row | {"date": summary.date, "commit": summary.commit}


def _recorded_row(model: RecordedModel, summary: Summary) -> Row:
    judged = next((case.quality for case in summary.cases if case.label == model.swapped_label), None)
    return {name: model[name] for name in _RECORDED_FIELDS} | _estimate_columns("loss", judged.loss if judged else None)


def result_rows(summary: Summary) -> list[Row]:
    """A row for each Case, for each operator type of each Case of a profile, or for each model of a recording."""
    if summary.recording:
        return [_recorded_row(model, summary) for model in summary.recording.models]
    operator_rows: list[Row] = [
        {"label": case.label, **asdict(operator)} for case in summary.cases for operator in case.operators
    ]
    if any(case.remedy for case in summary.cases):  # An optimisation's profile is only its first step.
        operator_rows = []
    return operator_rows or [_case_row(summary, index) for index in range(len(summary.cases))]


def _csv_cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running users' text as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value, lines=True).replace("\n", " ")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def to_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """The columns are those of all the rows, in the order in which they first appear."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_csv_cell(name) for name in columns)
    for row in rows:
        writer.writerow(_csv_cell(row.get(name)) for name in columns)
    return text.getvalue()


def to_dataframe(rows: Sequence[Row]) -> Any:
    """A pandas DataFrame. pandas is an extra, so its types cannot be named here."""
    try:
        import pandas
    except ImportError:
        raise MissingExtra("A DataFrame", "pandas") from None
    return pandas.DataFrame(rows)
