"""A table for a tabular model. Its columns go to the inputs of their names, or in order to the only input."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ortperf.errors import InputError
from ortperf.inputs.casts import cast
from ortperf.inputs.files.cells import Row, decimal_mark, is_missing, is_number, parse_number, read_cells
from ortperf.inputs.files.labels import Labels, as_label
from ortperf.inputs.files.sampling import pages_of
from ortperf.inputs.files.target import Items, Target
from ortperf.inputs.files.test_data import DataSet
from ortperf.runtime.arrays import Array
from ortperf.runtime.ports import Port
from ortperf.schema.quality import Example
from ortperf.units import in_words, plural

_ROWS_TO_JUDGE = 200
_NAMES_LISTED = 8
_NUMBER_ADVICE = "Save the column as plain numbers, without units or currency signs"
_NOT_FEATURES = ("", "unnamed0", "index", "id", "label", "labels", "target", "class", "y")


class _Layout(NamedTuple):
    """Where the data lies in a table."""

    header: Row | None
    rows: list[Row]
    columns: dict[Port, list[int]]

    def column_name(self, column: int) -> str:
        name = self.header.cells[column] if self.header else ""
        return f"'{name}'" if name else f"number {column + 1}"


def _bare(name: str) -> str:
    """Converters turn 'Petal width (cm)' into an input named 'petal_width__cm_'."""
    return re.sub(r"[\W_]", "", name.casefold())


def _column_named(port: Port, header: Row, path: Path) -> int | None:
    exact = [column for column, name in enumerate(header.cells) if name == port.name]
    columns = exact or [column for column, name in enumerate(header.cells) if _bare(name) == _bare(port.name)]
    if len(columns) > 1:
        raise InputError(f"{path} has {len(columns)} columns for the input '{port.name}'. Keep one.")
    return columns[0] if columns else None


def _layout_by_name(rows: list[Row], ports: list[Port], path: Path) -> _Layout:
    names = {_bare(port.name) for port in ports}
    header = max(rows[:_ROWS_TO_JUDGE], key=lambda row: len(names & set(map(_bare, row.cells))))
    columns = {port: _column_named(port, header, path) for port in ports}
    if missing := [f"'{port.name}'" for port, column in columns.items() if column is None]:
        raise InputError(
            f"{path} has no column for {in_words(missing[:_NAMES_LISTED])}. Its header, line {header.line}, has "
            f"{', '.join(header.cells[:_NAMES_LISTED])}. Name a column after each input, or give it a --value."
        )
    data = [row for row in rows if row.line > header.line]
    return _Layout(header, data, {port: [column or 0] for port, column in columns.items()})


def _number_columns(rows: list[Row], width: int) -> list[int]:
    """Those that mostly hold numbers, in the table's last rows, where no title or header is."""
    columns = []
    for column in range(width):
        cells = [row.cells[column] for row in rows[-_ROWS_TO_JUDGE:] if len(row.cells) == width]
        filled = [cell for cell in cells[1:] or cells if not is_missing(cell)]
        if 2 * sum(map(is_number, filled)) >= len(filled):
            columns.append(column)
    return columns


def _is_counting_header(row: Row) -> bool:
    """pandas heads the columns of a plain matrix 0, 1, 2 and so on, after an empty cell above its index."""
    names = row.cells if row.cells[0] else row.cells[1:]
    return len(names) > 2 and names == [str(number) for number in range(len(names))]


def _first_data_row(rows: list[Row], width: int, number_columns: list[int]) -> int:
    for index, row in enumerate(rows):
        if len(row.cells) == width and not (index + 1 < len(rows) and _is_counting_header(row)):
            numbers = sum(is_number(row.cells[column]) for column in number_columns)
            words = sum(not is_missing(row.cells[column]) for column in number_columns) - numbers
            if numbers > words:
                return index
    return len(rows)


def _layout_by_position(rows: list[Row], port: Port, needed: int | None, path: Path, labels: Labels) -> _Layout:
    """`needed` is None if the model takes any number of columns."""
    ((width, _),) = Counter(len(row.cells) for row in reversed(rows)).most_common(1)
    if port.dtype == "string":  # Nothing tells a header of words from a row of words, so there must be one.
        columns = list(range(width))
        start = 1 + next(index for index, row in enumerate(rows) if 2 * sum(map(bool, row.cells)) > width)
    else:
        columns = _number_columns(rows, width)
        start = _first_data_row(rows, width, columns)
    if len(rows) == 1 and not columns:
        raise InputError(f"{path} has no rows of data.")
    header = rows[start - 1] if start and len(rows[start - 1].cells) == width else None
    if header and sum(map(bool, header.cells)) < width - 1:  # It is a title.
        header = None
    if header and labels.column and (label_name := labels.column_among(header.cells)):
        columns = [column for column in columns if header.cells[column] != label_name]
    if header and len(columns) != needed:
        columns = [column for column in columns if _bare(header.cells[column]) not in _NOT_FEATURES]
    if not columns or (needed and len(columns) != needed):
        kind = "column" if port.dtype == "string" else "numeric column"
        raise InputError(
            f"{path} has {plural(len(columns), kind)} of {width}, and the input '{port.name}' takes "
            f"{needed or 'at least one'}. Keep only the model's features, in the model's order."
        )
    return _Layout(header, rows[start:], {port: columns})


def _item_shape(port: Port, target: Target) -> list[int]:
    shape = target.shape(port)
    return [1, *shape[1:]] if _has_batch(port, target) else shape


def _has_batch(port: Port, target: Target) -> bool:
    """One axis of a fixed size is a row's features, in a model of one input."""
    rank = len(target.shape(port))
    return rank > 1 or (rank == 1 and (target.key(port, 0) is not None or len(target.ports) > 1))


def _layout(rows: list[Row], target: Target, path: Path) -> _Layout:
    ports = target.ports
    if not ports or any(port.kind != "tensor" for port in ports):
        raise target.refusal("a table", "its columns")
    widths = [math.prod(_item_shape(port, target)) for port in ports]
    if len(ports) > 1:
        if max(widths) > 1:
            raise target.refusal("a table", "one column each, or all columns as the only input")
        return _layout_by_name(rows, ports, path)
    (port,) = ports
    is_named = any(_bare(port.name) in map(_bare, row.cells) for row in rows[:_ROWS_TO_JUDGE])
    if widths == [1] and is_named:
        return _layout_by_name(rows, ports, path)
    is_open = len(target.shape(port)) == 2 and target.is_open(port, 1)
    return _layout_by_position(rows, port, None if is_open else widths[0], path, target.labels)


def _matrix(layout: _Layout, port: Port, mark: str, path: Path) -> Array:
    """An input's values, with a row for each of the table's."""
    columns = layout.columns[port]
    if port.dtype == "string":
        return np.array([[row.cells[column] for column in columns] for row in layout.rows], object)

    def refusal(row: Row, column: int, problem: str) -> InputError:
        place = f"{path}, line {row.line}, column {layout.column_name(column)}"
        return InputError(f"{place}: '{row.cells[column]}' {problem}.")

    def number(row: Row, column: int) -> float:
        value = parse_number(row.cells[column], mark)
        if value is None:
            raise refusal(row, column, f"is no number, which the input '{port.name}' needs. {_NUMBER_ADVICE}")
        return value

    matrix = cast(np.array([[number(row, column) for column in columns] for row in layout.rows]), port.dtype)
    if matrix is None:
        cells = ((row, column) for row in layout.rows for column in columns)
        row, column = next(cell for cell in cells if cast(np.array(number(*cell)), port.dtype) is None)
        raise refusal(row, column, f"does not fit the input '{port.name}', which holds {port.dtype}")
    return matrix


def _note(layout: _Layout, path: Path) -> str:
    used = {column for columns in layout.columns.values() for column in columns}
    unused = [layout.column_name(column) for column in range(len(layout.rows[0].cells)) if column not in used]
    order = "by name"
    if len(layout.columns) == 1 and len(used) > 1:
        order = f"in their order, from {layout.column_name(min(used))} to {layout.column_name(max(used))}"
    note = f"Read {plural(len(layout.rows), 'row')} of {path.name}, with {plural(len(used), 'column')} {order}."
    return f"{note} Left out: {in_words(unused[:_NAMES_LISTED])}." if unused else note


class _Table(NamedTuple):
    path: Path
    layout: _Layout
    decimal_mark: str


def _read_table(path: Path, target: Target) -> _Table:
    rows, separator = read_cells(path)
    layout = _layout(rows, target, path)
    if not layout.rows:
        raise InputError(f"{path} has no rows of data.")
    for row in layout.rows:
        row.require_width_of(layout.header or layout.rows[0], path)
    number_columns = [
        column for port, columns in layout.columns.items() if port.dtype != "string" for column in columns
    ]
    numbers = ((row.line, row.cells[column]) for row in layout.rows for column in number_columns)
    return _Table(path, layout, decimal_mark(numbers, separator, path))


def _examples(table: _Table, rows: list[Row], places: list[int], labels: Labels) -> Iterator[Example]:
    """A column that feeds the model holds no labels."""
    header = table.layout.header
    fed = [column for columns in table.layout.columns.values() for column in columns]
    names = [name if column not in fed else "" for column, name in enumerate(header.cells)] if header else []
    label_name = labels.column_among(names)
    for row, place in zip(rows, places, strict=True):
        cell = row.cells[names.index(label_name)] if label_name else ""
        label = as_label(cell.replace(table.decimal_mark, ".") if is_number(cell) else cell)
        text = ", ".join(row.cells[column] for column in fed[:_NAMES_LISTED])
        yield Example(f"{table.path.name}:{row.line}", text, label, number=place)


def _items_of_rows(table: _Table, numbered_rows: list[tuple[int, Row]], target: Target) -> Items:
    path = table.path
    rows = [row for _, row in numbered_rows]
    examples = _examples(table, rows, [place for place, _ in numbered_rows], target.labels)
    layout = table.layout._replace(rows=rows)
    sets = [DataSet(example.name, {}, {}, [path], [], (example,)) for example in examples]
    for port, columns in layout.columns.items():
        shape = _item_shape(port, target)
        shape = shape if math.prod(shape) == len(columns) else [1, len(columns)]
        for data_set, values in zip(sets, _matrix(layout, port, table.decimal_mark, path), strict=True):
            data_set.inputs[port.name] = values.reshape(shape)
    batch_axes = {port.name: 0 for port in layout.columns if _has_batch(port, target)}
    return Items(sets, [_note(layout, path)], batch_axes)


def table_items(files: list[Path], target: Target, least: int) -> Iterator[Items]:
    """A page at a time. `least` is the number of items that a page must have."""
    for some_files in pages_of(files, "file", target.options.seed, least):
        tables = [_read_table(file, target) for file in some_files.items]
        every_row = [(number, row) for number, table in enumerate(tables) for row in table.layout.rows]
        for rows, share, notes in pages_of(list(enumerate(every_row)), "row", target.options.seed, least):
            parts = [
                _items_of_rows(tables[number], [(place, row) for place, (_, row) in own_rows], target)
                for number, own_rows in groupby(rows, key=lambda entry: entry[1][0])
            ]
            sets = [data_set for part in parts for data_set in part.sets]
            all_notes = [*some_files.notes, *notes, *(note for part in parts for note in part.notes)]
            count = len(every_row) if some_files.share == 1 else 0
            yield Items(sets, all_notes, parts[0].batch_axes, share=some_files.share * share, count=count)
