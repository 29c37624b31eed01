"""The right answers: from a column or a field of the data, from a file of their own, or from the names of folders."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from ortperf.errors import InputError
from ortperf.inputs.files.headers import LABEL_NAMES, bare, row_with_most
from ortperf.inputs.files.plain_text import read_lines, refuse_fence
from ortperf.inputs.files.table import TABLE_SUFFIXES, Row, Table, read_table
from ortperf.inputs.files.test_data import DataSet
from ortperf.schema.quality import Example, Label
from ortperf.units import plural

_MISSING = ("", "nan", "n/a", "#n/a", "null")
_PANDAS_INDEX = ("", "index", "unnamed0")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_LEADING_ZERO = re.compile(r"0\d")  # Such as a postcode, which is text.


def as_label(given: Any) -> Label | None:
    """Text that spells a number is that number. None for an empty cell."""
    value = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
    if isinstance(value, list | tuple):
        parts = np.ravel(value).tolist()
        if len(parts) == 1:
            return as_label(parts[0])
        return " ".join(parts) if parts and isinstance(parts[0], str) else parts
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        value = unicodedata.normalize("NFC", value.strip())
        if value.casefold() in _MISSING:
            return None
        if not _NUMBER.fullmatch(value) or _LEADING_ZERO.match(value):
            return value
        value = float(value)
    if isinstance(value, int | float) and math.isfinite(value):
        return int(value) if float(value).is_integer() else value
    return None


def example_names(set_name: str, rows: int) -> list[str]:
    return [set_name] if rows == 1 else [f"{set_name}[{row}]" if set_name else f"row {row}" for row in range(rows)]


def _rows_in(data_set: DataSet) -> int:
    first = next((value for value in data_set.inputs.values() if isinstance(value, np.ndarray)), None)
    return len(first) if first is not None and first.ndim > 1 else 1


def examples_with(given: Any, data_set: DataSet) -> tuple[Example, ...]:
    """For the labels that lie in a file of arrays, beside its inputs."""
    rows = _rows_in(data_set)
    labels = [given] if rows == 1 or np.ndim(given) == 0 else list(given)
    if len(labels) != rows:
        raise InputError(f"{data_set.name} has {plural(len(labels), 'label')} for {plural(rows, 'example')}.")
    names = example_names(data_set.name, rows)
    return tuple(Example(name, label=as_label(label)) for name, label in zip(names, labels, strict=True))


def _may_be_key(table: Table, column: int, first_line: int) -> bool:
    """A column of ids or file names suggests that the rows are not in the order of the data."""
    values = [row.cells[column] for row in table.head if row.line >= first_line and table.spans(row)]
    return all(values) and len(set(values)) == len(values)


def _column_of_table(path: Path) -> list[str]:
    """An empty cell beside an index is an example without a label."""
    table = read_table(path)
    header = table.padded(row_with_most(LABEL_NAMES, table))
    names = list(map(bare, header.cells))
    named = next((column for column in table.columns if names[column] in LABEL_NAMES), None)
    if named is None:
        if len(table.columns) > 1:
            raise InputError(f"{path} has several columns. Keep only the labels, in the order of the data.")
        return [row.cells[table.columns.start] for row in table.body(0)]
    others = [column for column in table.columns if column != named and names[column] not in _PANDAS_INDEX]
    if any(_may_be_key(table, column, header.line + 1) for column in others):
        raise InputError(f"{path} has several columns. Keep only '{header.cells[named]}', in the order of the data.")
    return [row.cells[named] for row in table.body(header.line + 1)]


def _read_file(path: Path) -> list[Any]:
    """Empty lines are left out, and so is a header."""
    if path.suffix.lower() == ".npy":
        try:
            return list(np.atleast_1d(np.load(path, allow_pickle=False)))
        except (ValueError, EOFError) as error:
            raise InputError(f"{path} cannot be read as .npy: {error}.") from None
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _column_of_table(path)
    refuse_fence(path)
    lines = [line for line in read_lines(path) if line.strip()]
    return lines[1:] if lines and lines[0].strip().casefold() in LABEL_NAMES else lines


class Labels:
    """What --labels gave: a file, a column, the labels themselves, or nothing.

    `in_pairs` tells whether the second text of a pair is the label of the first. It is only asked if there are pairs.
    """

    def __init__(
        self, given: str | Sequence[object] | None = None, in_pairs: Callable[[], bool] = lambda: False
    ) -> None:
        self.in_pairs = in_pairs
        self.file = Path(given) if isinstance(given, str) and Path(given).is_file() else None
        self.column = given if isinstance(given, str) and not self.file else None
        self._given = given

    def column_among(self, names: Sequence[str]) -> str | None:
        """The name of the column or field that holds the labels, in any letter case."""
        by_lower_case = {name.strip().casefold(): name for name in reversed(names)}
        wanted = LABEL_NAMES if self.column is None else (self.column.strip().casefold(),)
        return next((by_lower_case[name] for name in wanted if name in by_lower_case), None)

    def column_in(self, header: Row | None, fed: Collection[int]) -> int | None:
        """A column that feeds the model holds no labels."""
        names = ["" if column in fed else name for column, name in enumerate(header.cells if header else ())]
        name = self.column_among(names)
        return names.index(name) if name else None

    @cached_property
    def _listed(self) -> list[Label | None] | None:
        if self._given is None or self.column:
            return None
        return list(map(as_label, _read_file(self.file) if self.file else self._given))

    def _check_count(self, labels: Sequence[object], examples: int, first_without: str) -> None:
        if len(labels) != examples:
            advice = f"The first without one is {first_without}." if len(labels) < examples and first_without else ""
            source = self.file or "labels"
            counts = f"{plural(len(labels), 'label')}, and the data has {plural(examples, 'example')}"
            raise InputError(f"{source} has {counts}. {advice or 'Give one for each, in the order of the data.'}")

    def add_to(
        self, sets: list[DataSet], files: Sequence[Path] = (), is_all: bool = True, count: int = 0
    ) -> list[DataSet]:
        """If these sets are not all that the files hold, `count` is that of all the examples, where it is known."""
        labels = self._listed
        if self.column and not any(one.label is not None for data_set in sets for one in data_set.examples):
            raise InputError(f"--labels {self.column} is no file, and the data has no column or field of that name.")
        if labels is None:
            return sets
        by_set = [one.examples or tuple(map(Example, example_names(one.name, _rows_in(one)))) for one in sets]
        examples = [example for of_set in by_set for example in of_set]
        if is_all:
            self._check_count(labels, len(examples), examples[min(len(labels), len(examples) - 1)].name)
            numbers = list(range(len(examples)))
        elif count:
            self._check_count(labels, count, "")
            numbers = [example.number or 0 for example in examples]
        elif len(examples) == len({one.files[0] for one in sets}):
            self._check_count(labels, len(files), files[min(len(labels), len(files) - 1)].name)
            places = {file: place for place, file in enumerate(files)}
            numbers = [places.get(one.files[0], places.get(one.files[0].parent, 0)) for one in sets]
        else:
            raise InputError("So much data needs its labels inside its files, in a column or a field named 'label'.")
        in_order = (labels[number] for number in numbers)
        return [
            data_set._replace(examples=tuple(replace(example, label=next(in_order)) for example in of_set))
            for data_set, of_set in zip(sets, by_set, strict=True)
        ]


def with_folders(sets: list[DataSet], root: Path) -> list[DataSet]:
    """Each picture or recording as an example that knows its sub-folder, which may be named after its class."""
    named = []
    for data_set in sets:
        file = data_set.files[0]
        folder = unicodedata.normalize("NFC", file.parent.name) if root.is_dir() and file.parent != root else ""
        name = f"{folder}/{data_set.name}" if folder else data_set.name
        (example,) = data_set.examples or (Example(name),)
        named.append(data_set._replace(examples=(replace(example, name=name, folder=folder),)))
    return named
