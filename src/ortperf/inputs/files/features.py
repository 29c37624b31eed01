"""Which columns of a table feed which input. Where two readings are possible, it asks for --column."""

import math
from typing import NamedTuple

from ortperf.errors import InputError
from ortperf.inputs.files.headers import (
    INDEX_NAMES,
    LABEL_NAMES,
    Start,
    bare,
    find_column,
    is_full,
    named_columns,
    row_with_most,
    start_of_numbers,
)
from ortperf.inputs.files.numerals import is_missing, is_quantity
from ortperf.inputs.files.table import Table, column_name
from ortperf.inputs.files.target import Target
from ortperf.runtime.ports import Port
from ortperf.units import listed, plural

_CELLS_TO_JUDGE = 20_000
_ADVICE = "Name each column to feed with --column, in the model's order."


class Layout(NamedTuple):
    start: Start
    columns: dict[Port, list[int]]

    @property
    def fed(self) -> list[int]:
        return [column for columns in self.columns.values() for column in columns]


def has_batch(port: Port, target: Target) -> bool:
    """One axis of a fixed size is a row's features, in a model of one input."""
    rank = len(target.shape(port))
    return rank > 1 or (rank == 1 and (target.key(port, 0) is not None or len(target.ports) > 1))


def item_shape(port: Port, target: Target) -> list[int]:
    shape = target.shape(port)
    return [1, *shape[1:]] if has_batch(port, target) else shape


def columns_needed(target: Target) -> int | None:
    """None if the model takes any number."""
    ports = target.ports
    if not ports or any(port.kind != "tensor" for port in ports):
        raise target.refusal("a table", "its columns")
    if len(ports) == 1 and len(target.shape(ports[0])) == 2 and target.is_open(ports[0], 1):
        return None
    return sum(math.prod(item_shape(port, target)) for port in ports)


class _Chooser:
    """For a model whose one input takes all the features, in the table's order."""

    def __init__(self, table: Table, start: Start, target: Target) -> None:
        self._table = table
        self._header = start.header
        (self._port,) = target.ports
        self._needed = columns_needed(target)
        self._names = [bare(name) for name in start.header.cells] if start.header else None
        rows = [table.padded(row).cells for row in table.head if row.line >= start.first_line and table.spans(row)]
        self._rows = rows[: max(1, _CELLS_TO_JUDGE // table.width)]
        label_name = target.labels.column and start.header and target.labels.column_among(start.header.cells)
        self._label_names = (*LABEL_NAMES, bare(label_name)) if label_name else LABEL_NAMES

    def _values(self, column: int) -> list[str]:
        return [cells[column] for cells in self._rows if not is_missing(cells[column])]

    def _holds_words(self, column: int) -> bool:
        values = self._values(column)
        return self._port.dtype != "string" and 2 * sum(map(is_quantity, values)) < len(values)

    def _without_index_and_label(self) -> list[int]:
        """Only the first column is an index for want of a name. Any other is a gap, if it is empty too."""
        if self._names is None:
            return list(range(self._table.width) if self._table.width == self._needed else self._table.columns)
        columns = self._table.columns
        return [
            column
            for column in columns
            if self._names[column] not in (*INDEX_NAMES, *self._label_names)
            or (not self._names[column] and column != columns.start and self._values(column))
        ]

    def _without_likely_label(self, columns: list[int]) -> list[int]:
        """'y' beside 'x' is a coordinate, and a 'class' among the features is one of them."""
        if self._names is None or len(columns) < 2:
            return columns
        likely = ("class",) if "x" in self._names and self._needed != 1 else ("class", "y")
        return [
            column for column in columns if column not in (columns[0], columns[-1]) or self._names[column] not in likely
        ]

    def _refuse_hidden_label(self, features: list[int], words: list[int]) -> None:
        """In age,sex,fare,survived there are three numbers, but those are not the model's three features."""
        between = [column for column in words if features[0] < column < features[-1]]
        if between and set(self._values(features[-1])) <= {"0", "1"}:
            word, last = (column_name(self._header, column) for column in (between[0], features[-1]))
            raise InputError(
                f"In {self._table.path}, the column {word} holds words, and {last} may be a label. {_ADVICE}"
            )

    def _refusal(self, candidates: list[int], words: list[int]) -> InputError:
        kind = "column" if self._port.dtype == "string" else "numeric column"
        numbers = [column for column in candidates if column not in words]
        unused = [column for column in self._table.columns if column not in numbers]
        names, others = ([column_name(self._header, column) for column in some] for some in (numbers, unused))
        message = (
            f"{self._table.path} has {plural(len(numbers), kind)} of {len(self._table.columns)}, and the input "
            f"'{self._port.name}' takes {self._needed or 'at least one'}."
        )
        message += f" They are {listed(names)}." if names else ""
        message += f" {listed(others)} would be words, an index or a label." if others else ""
        if self._header and self._needed == len(numbers) - 1:
            message += " If one holds the right answers, name it with --labels."
        return InputError(f"{message} {_ADVICE}")

    def features(self) -> list[int]:
        candidates = self._without_index_and_label()
        if len(candidates) == self._needed:
            return candidates
        words = list(filter(self._holds_words, candidates))
        numbers = [column for column in candidates if column not in words]
        features = numbers if len(numbers) == self._needed else self._without_likely_label(numbers)
        if not features or len(features) != (self._needed or len(features)):
            raise self._refusal(candidates, words)
        if self._needed:
            self._refuse_hidden_label(features, words)
        return features


def _layout_by_name(table: Table, ports: list[Port]) -> Layout:
    header = row_with_most([port.name for port in ports], table)
    columns = {port: find_column(port.name, header.cells, table.path) for port in ports}
    if missing := [f"'{port.name}'" for port, column in columns.items() if column is None]:
        raise InputError(
            f"{table.path} has no column for {listed(missing)}. Its header, line {header.line}, has "
            f"{listed(header.cells)}. Name a column after each input, or give it a --value. {_ADVICE}"
        )
    return Layout(Start.below(header, table), {port: [column or 0] for port, column in columns.items()})


def _layout_as_asked(table: Table, start: Start, target: Target) -> Layout:
    """Each input takes the next so many columns."""
    start, columns = named_columns(target.options.columns, table, start)
    needed = columns_needed(target)
    if len(columns) != (needed or len(columns)):
        raise InputError(f"--column names {plural(len(columns), 'column')}, and the model takes {needed}.")
    by_port = {}
    for port in target.ports:
        count = math.prod(item_shape(port, target)) if needed else len(columns)
        by_port[port], columns = columns[:count], columns[count:]
    return Layout(start, by_port)


def layout_of(table: Table, target: Target) -> Layout:
    ports = target.ports
    needed = columns_needed(target)
    start = start_of_numbers(table)
    if target.options.columns:
        return _layout_as_asked(table, start, target)
    if len(ports) > 1 and needed != len(ports):
        raise InputError(f"An input of {target.model.file.source} takes several columns of {table.path}. {_ADVICE}")
    is_named = bare(ports[0].name) in map(bare, row_with_most([ports[0].name], table).cells)
    if len(ports) > 1 or (needed == 1 and is_named):
        return _layout_by_name(table, ports)
    if ports[0].dtype == "string":  # Nothing tells a header of words from a row of words, so there must be one.
        start = Start.below(next((row for row in table.head if is_full(row, table)), table.head[0]), table)
    return Layout(start, {ports[0]: _Chooser(table, start, target).features()})
