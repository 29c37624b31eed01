"""A table for a tabular model: each row becomes a data set."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ortperf.errors import InputError
from ortperf.inputs.casts import cast
from ortperf.inputs.files.features import columns_needed, has_batch, item_shape, layout_of
from ortperf.inputs.files.labels import as_label
from ortperf.inputs.files.numerals import decimal_mark, is_missing, is_number, is_quantity, parse_number
from ortperf.inputs.files.plain_text import read_lines
from ortperf.inputs.files.records import RECORD_SUFFIXES, record_place
from ortperf.inputs.files.sampling import pages_of
from ortperf.inputs.files.table import NO_SEPARATOR, Table, column_name, read_table, split_at_spaces, table_of_records
from ortperf.inputs.files.target import Items, Target, by_pages_of_files
from ortperf.inputs.files.test_data import DataSet
from ortperf.runtime.arrays import Array
from ortperf.runtime.ports import Port, is_integer
from ortperf.schema.quality import Example
from ortperf.units import in_words, listed, plural

_CELLS_SHOWN = 8
_CELLS_AT_ONCE = 100_000
_JOINER = "\x01"
_UNIT_ADVICE = "Save the column as plain numbers, without units or currency signs"
_WORD_ADVICE = "Write it as a number or leave it empty, or name the columns to feed with --column"


class _Packed(NamedTuple):
    """A row as one string, which takes a tenth of the memory of its cells."""

    file: "_TableFile"
    line: int
    text: str

    def cells(self, most: int = -1) -> list[str]:
        """Any after so many are left joined."""
        return self.text.split(_JOINER, most)


def _open_table(path: Path, needed: int | None) -> Table:
    """A comma between two whole numbers may be a decimal mark, and a space may part thousands."""
    if path.suffix.lower() in RECORD_SUFFIXES:
        return table_of_records(path)
    table = read_table(path)
    if needed not in (None, 1):
        return split_at_spaces(table)
    first, *below = (table.separator.join(row.cells) for row in table.head)
    if table.separator != "," or not below or not all(is_number(cell) or is_missing(cell) for cell in below):
        return table if needed else split_at_spaces(table)
    if "," not in first and not is_number(first):
        return read_table(path, NO_SEPARATOR)
    if is_number(first):
        raise InputError(f"In {path}, '{first}' may be one number or two. Add a header that names each column.")
    return table


class _TableFile:
    def __init__(self, path: Path, target: Target) -> None:
        self._path = path
        self._target = target
        self._table = _open_table(path, None if target.options.columns else columns_needed(target))
        self._layout = layout_of(self._table, target)
        self._header = self._layout.start.header
        self._label_column = target.labels.column_in(self._header, set(self._layout.fed))
        self._row_count = 0

    def rows(self) -> Iterator[_Packed]:
        self._row_count = 0
        for line, cells in self._table.body(self._layout.start.first_line):
            self._row_count += 1
            yield _Packed(self, line, _JOINER.join(cells))
        if not self._row_count:
            raise InputError(f"{self._path} has no rows of data.")

    def _cells_near_marks(self) -> Iterator[tuple[int, str]]:
        """Those that are fed as numbers, in the rows that have a point or a comma."""
        columns = [column for port, own in self._layout.columns.items() if port.dtype != "string" for column in own]
        for line, cells in self._table.body(self._layout.start.first_line):
            text = "".join(cells)
            if "." in text or "," in text:
                yield from ((line, cells[column].strip()) for column in columns)

    @cached_property
    def _mark(self) -> str:
        if not self._has_marks:
            return "."
        return decimal_mark(self._cells_near_marks(), "," if self._table.separator == ";" else ".", self._path)

    @property
    def _has_marks(self) -> bool:
        """Whether its numbers could be written in any but the plain way. That saves a pass over whole numbers."""
        telling = {",": '"', ";": ",."}.get(self._table.separator, ",")
        return any(character in line for line in read_lines(self._path) for character in telling)

    def _refusal(self, row: _Packed, column: int, problem: str) -> InputError:
        place = f"{record_place(self._path, row.line)}, column {column_name(self._header, column)}"
        return InputError(f"{place}: '{row.cells()[column].strip()}' {problem}.")

    def _numbers(self, row: _Packed, port: Port) -> list[float]:
        cells = row.cells()
        numbers = []
        for column in self._layout.columns[port]:
            cell = cells[column].strip()
            number = parse_number(cell, self._mark)
            if number is None and is_number(cell):
                raise self._refusal(row, column, "shows that the file mixes decimal points and commas. Use one of them")
            if number is None:
                advice = _UNIT_ADVICE if is_quantity(cell) else _WORD_ADVICE
                raise self._refusal(row, column, f"is no number, which the input '{port.name}' needs. {advice}")
            numbers.append(number)
        return numbers

    def _parsed(self, rows: Sequence[_Packed], port: Port) -> Array:
        if self._mark == ".":
            dtype = np.int64 if is_integer(port.dtype) else np.float64
            lines = [row.text for row in rows]
            with contextlib.suppress(ValueError, OverflowError):  # Some cell is not plain.
                return np.loadtxt(lines, dtype, None, _JOINER, usecols=self._layout.columns[port], ndmin=2)
        return np.array([self._numbers(row, port) for row in rows])

    def _matrix(self, rows: Sequence[_Packed], port: Port) -> Array:
        """An input's values, with a row for each of the table's."""
        columns = self._layout.columns[port]
        if port.dtype == "string":
            return np.array(
                [[cells[column].strip() for column in columns] for cells in map(_Packed.cells, rows)], object
            )
        numbers = self._parsed(rows, port)
        matrix = cast(numbers, port.dtype)
        if matrix is None:
            row, place = next(at for at in np.ndindex(numbers.shape) if cast(np.array(numbers[at]), port.dtype) is None)
            raise self._refusal(
                rows[row], columns[place], f"does not fit the input '{port.name}', which holds {port.dtype}"
            )
        return matrix

    def _examples(self, rows: Sequence[tuple[int, _Packed]]) -> Iterator[Example]:
        shown = self._layout.fed[:_CELLS_SHOWN]
        label_column = self._label_column
        needed = 1 + max(*shown, label_column or 0)
        name = self._path.name
        separator = "; " if self._mark == "," else ", "
        ending = f"{separator}..." if len(self._layout.fed) > len(shown) else ""
        for place, row in rows:
            cells = row.cells(needed)
            cell = "" if label_column is None else cells[label_column].strip()
            label = as_label(cell.replace(",", ".") if self._mark == "," and is_number(cell) else cell)
            text = separator.join(cells[column].strip() for column in shown) + ending
            yield Example(f"{name}:{row.line}", text, label, number=place)

    def data_sets(self, numbered_rows: Sequence[tuple[int, _Packed]]) -> list[DataSet]:
        sets = [DataSet(one.name, {}, {}, [self._path], [], (one,)) for one in self._examples(numbered_rows)]
        rows = [row for _, row in numbered_rows]
        step = max(1, _CELLS_AT_ONCE // self._table.width)
        for port, columns in self._layout.columns.items():
            shape = item_shape(port, self._target)
            shape = shape if math.prod(shape) == len(columns) else [1, len(columns)]
            matrix = np.concatenate(
                [self._matrix(rows[start : start + step], port) for start in range(0, len(rows), step)]
            )
            for data_set, values in zip(sets, matrix.reshape(-1, *shape), strict=True):
                data_set.inputs[port.name] = np.asarray(values, matrix.dtype)
        return sets

    def note(self) -> str:
        """Once all its rows have been read."""
        fed = self._layout.fed
        labels = [] if self._label_column is None else [self._label_column]
        names = listed([column_name(self._header, column) for column in fed])
        rows = f"{plural(self._row_count, 'row')} of {self._path.name}"
        sentences = [f"Read {rows}, and fed {plural(len(fed), 'column')}: {names}."]
        sentences += [] if self._header else ["It has no header."]
        sentences += [f"The labels are {column_name(self._header, column)}." for column in labels]
        if left_out := self._table.left_out(self._header, self._layout.start.first_line, {*fed, *labels}):
            sentences.append(f"Left out: {in_words(left_out)}.")
        return " ".join(sentences)


def _pages(paths: list[Path], target: Target, least: int) -> Iterator[Items]:
    files = [_TableFile(path, target) for path in paths]
    batch_axes = {port.name: 0 for port in target.ports if has_batch(port, target)}
    notes: list[str] = []
    for page in pages_of(lambda: (row for file in files for row in file.rows()), "row", target.options.seed, least):
        notes = notes or [file.note() for file in files]
        by_file = groupby(zip(page.places, page.items, strict=True), key=lambda entry: entry[1].file)
        sets = [data_set for file, rows in by_file for data_set in file.data_sets(list(rows))]
        yield Items(sets, [*page.notes, *notes], dict(batch_axes), share=page.share, count=page.total)


def table_items(paths: list[Path], target: Target, least: int) -> Iterator[Items]:
    """A page at a time. `least` is the number of items that a page must have."""
    return by_pages_of_files(paths, lambda some: _pages(some, target, least), target.options.seed, least)
