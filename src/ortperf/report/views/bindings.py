"""The reports of `ortperf bindings`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ortperf.report.document import Document, Table
from ortperf.report.formats.image import Spec
from ortperf.units import duration

Rows = Sequence[Mapping[str, Any]]  # One for each binding at each size of input.


def _binding_table(rows: Rows, cells: list[str], title: str = "") -> Table:
    """A line for each binding and a column for each size. `cells` has the text for each of `rows`."""
    dims = dict.fromkeys(row["dim"] for row in rows)
    size_headings = [f"{dim}x{dim}" if dim else "model" for dim in dims]
    cells_by_binding = defaultdict(list)
    for row, cell in zip(rows, cells, strict=True):
        cells_by_binding[row["name"], row["runtime_version"]].append(cell)
    lines = [[name, version, *own_cells] for (name, version), own_cells in cells_by_binding.items()]
    return Table(["binding", "runtime", *size_headings], lines, title, text_columns=(0, 1))


def discrepancies_document(rows: Rows) -> Document:
    cells = ["differs" if row["discrepancy"] is None else f"{row['discrepancy']:.2g}" for row in rows]
    return Document("Largest discrepancy from the expected output", tables=[_binding_table(rows, cells)])


def _conclusions(rows: Rows) -> list[str]:
    """On the smallest input, where a binding's own cost shows most."""
    ours = next((row for row in rows if row["name"] == "ortperf.run"), None)
    if ours is None:
        return []
    subject = f"a {ours['dim']}x{ours['dim']} input" if ours["dim"] else "this model"
    sentence = f"On {subject}, ortperf.run takes {duration(ours['median'])}"
    if ours is rows[0]:
        return [f"{sentence}."]
    return [f"{sentence}, {ours['relative']:.2f} times as long as {rows[0]['name']}."]


def bindings_document(rows: Rows) -> Document:
    tables = [_binding_table(rows, [duration(row["median"]) for row in rows])]
    if rows:
        ratios = [f"{row['relative']:.2f}" for row in rows]
        tables.append(_binding_table(rows, ratios, f"Relative to {rows[0]['name']}, paired by repeat"))
    return Document("Time per call, as the median of interleaved repeats", _conclusions(rows), tables)


def bindings_charts(rows: Rows) -> list[Spec]:
    from ortperf.report.charts.cases import binding_chart
    from ortperf.report.charts.style import finished

    return [finished(binding_chart(rows))]
