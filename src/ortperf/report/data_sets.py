"""The parts of a report that are about several data sets."""

from collections.abc import Sequence

from ortperf.report.document import Table
from ortperf.schema import figures
from ortperf.schema.case_summary import CaseSummary, SizeLatency
from ortperf.units import duration, shape_range_text, shape_text

_SIZE_INPUTS_LISTED = 2


def _telling_inputs(case: CaseSummary) -> list[str]:
    """The inputs whose shapes tell the sizes apart. One that only follows another, as a mask does, is left out."""
    by_shapes: dict[str, str] = {}
    for name in case.shape_ranges:
        by_shapes.setdefault(repr([size.inputs.get(name) for size in case.sizes]), name)
    return list(by_shapes.values())[:_SIZE_INPUTS_LISTED]


def size_heading(case: CaseSummary) -> str:
    return ", ".join(_telling_inputs(case))


def size_label(case: CaseSummary, size: SizeLatency) -> str:
    smallest = size.smallest_inputs or size.inputs
    return " ".join(shape_range_text(smallest[name], size.inputs[name]) for name in _telling_inputs(case))


def _set_count(size: SizeLatency) -> str:
    """Thinning may drop a timed set's samples, but then there were more runs than sets."""
    is_whole = size.timed_sets is None or size.runs >= size.data_sets
    return f"{size.data_sets:,}" if is_whole else f"{size.timed_sets:,} of {size.data_sets:,}"


def size_table(case: CaseSummary) -> list[Table]:
    """Empty unless the data sets differ in size."""
    if len(case.sizes) < 2:
        return []
    rows = [
        {
            size_heading(case): size_label(case, size),
            "sets": _set_count(size),
            "runs": f"{size.runs:,}",
            "median": figures.with_error(size.median_s, duration),
            "first run": figures.value(size.first_run_s, duration),
        }
        for size in case.sizes
    ]
    return [Table.of(rows, "Latency by size")]


def have_same_sizes(cases: Sequence[CaseSummary]) -> bool:
    """Whether the Cases have several sizes, which hold equally many data sets in each."""
    counts = [[size.data_sets for size in case.sizes] for case in cases]
    labels = [[size_label(case, size) for size in case.sizes] for case in cases]
    return (
        len(counts[0]) > 1
        and all(other == counts[0] for other in counts)
        and all(other == labels[0] for other in labels)
    )


def compared_size_table(cases: Sequence[CaseSummary]) -> list[Table]:
    if not have_same_sizes(cases):
        return []
    first = cases[0]
    rows = [
        [
            size_label(first, size),
            _set_count(size),
            *(figures.value(case.sizes[row].median_s, duration) for case in cases),
        ]
        for row, size in enumerate(first.sizes)
    ]
    return [Table([size_heading(first), "sets", *(case.label for case in cases)], rows, "Median latency by size")]


def slowest_sets_table(case: CaseSummary) -> list[Table]:
    if not case.slowest_sets:
        return []
    names = _telling_inputs(case)
    rows = [
        {
            "data set": slow.name,
            "shape": " ".join(shape_text(slow.inputs[name]) for name in names),
            "runs": f"{slow.runs:,}",
            "median": duration(slow.median_s),
        }
        for slow in case.slowest_sets
    ]
    return [Table.of(rows, "Slowest data sets")]
