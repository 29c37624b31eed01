"""A Summary as flat rows, one for each Case, for CSV and DataFrames."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from ortperf.errors import MissingExtra
from ortperf.report.document import printable
from ortperf.schema.summary import Estimate, Summary

Row = dict[str, object]

_PLAIN = ("status", "error", "runtime_version", "threads", "runs", "rounds", "outputs")
_ESTIMATES = (
    "throughput_per_s",
    "load_s",
    "first_run_s",
    "start_rss_bytes",
    "load_rss_bytes",
    "peak_rss_bytes",
    "busy_cores",
)


def _columns(name: str, estimate: Estimate | None) -> Row:
    value, low, high = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def case_rows(summary: Summary) -> list[Row]:
    rows = []
    for index, case in enumerate(summary.cases):
        row: Row = {"label": case.label} | {name: case[name] for name in _PLAIN} | case.settings
        for name in case.latency_s.__struct_fields__:
            row |= _columns(f"{name}_s", case.latency_s[name])
        for name in _ESTIMATES:
            row |= _columns(name, case[name])
        row |= _columns("items_per_s", case.items_per_s)
        if found_queue := case.queueing:
            row |= {
                name: found_queue[name]
                for name in ("rate_per_s", "unfinished", "mean_waiting_s", "mean_service_s", "lateness_p99_s")
            }
        if summary.best is not None:
            row["best"] = index == summary.best
        if summary.comparisons:
            found = next((each for each in summary.comparisons if each.case == index), None)
            row |= _columns("ratio", found.ratio if found else None)
            row |= {
                name: found[name] if found else None
                for name in ("verdict", "gate", "max_abs_error", "max_rel_error", "cosine", "top1_agreement")
            }
            for name in ("mean", "p90"):
                row |= _columns(f"{name}_ratio", found.metrics[name].ratio if found and found.metrics else None)
        row |= {"key": case.key, "data_sets": case.data_sets.count, "data_sets_timed": case.data_sets.timed}
        row["findings"] = " ".join(each.code for each in summary.findings if each.case in (index, None))
        rows.append(row)
    return rows


def result_rows(summary: Summary) -> list[Row]:
    """For a profile, a row for each operator type of each Case."""
    operators: list[Row] = [
        {"label": case.label} | {name: each[name] for name in each.__struct_fields__}
        for case in summary.cases
        for each in case.operators
    ]
    return operators or case_rows(summary)


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value, lines=True).replace("\n", " ")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # Never a spreadsheet formula.


def to_csv(rows: Sequence[Row]) -> str:
    columns, out = list(dict.fromkeys(name for row in rows for name in row)), io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerows([map(_cell, columns), *([_cell(row.get(name)) for name in columns] for row in rows)])
    return out.getvalue()


def to_dataframe(rows: Sequence[Row]) -> Any:
    try:
        import pandas
    except ImportError:
        raise MissingExtra("A DataFrame", "pandas") from None
    return pandas.DataFrame(rows)
