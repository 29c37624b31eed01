"""The reports of `ortperf bindings`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ortperf.report.document import Document, Table
from ortperf.units import duration

Rows = Sequence[Mapping[str, Any]]


def _pivot(rows: Rows, cells: list[str], title: str) -> Table:
    dims = list(dict.fromkeys(row["dim"] for row in rows))
    by_name: dict[tuple[str, str], list[str]] = {}
    for row, cell in zip(rows, cells, strict=True):
        by_name.setdefault((row["name"], row["runtime_version"]), []).append(cell)
    columns = ["binding", "runtime", *(f"{dim}x{dim}" if dim else "model" for dim in dims)]
    return Table(columns, [[*key, *values] for key, values in by_name.items()], title, (0, 1))


def discrepancies_document(rows: Rows) -> Document:
    cells = ["differs" if row["discrepancy"] is None else f"{row['discrepancy']:.2g}" for row in rows]
    return Document("Largest discrepancy from the expected output", tables=[_pivot(rows, cells, "")])


def bindings_document(rows: Rows) -> Document:
    document = Document("Time per call, as the median of interleaved repeats")
    document.tables = [_pivot(rows, [duration(row["median"]) for row in rows], "")]
    if rows:
        ratios = [f"{row['relative']:.2f}" for row in rows]
        document.tables.append(_pivot(rows, ratios, f"Relative to {rows[0]['name']}, paired by repeat"))
    return document
