"""Text for a model: each line, record or row becomes tokens, or goes in as it is where the model takes strings."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ortperf.errors import InputError
from ortperf.inputs.files.cells import read_cells
from ortperf.inputs.files.labels import Labels, as_label
from ortperf.inputs.files.plain_text import read_text
from ortperf.inputs.files.sampling import pages_of
from ortperf.inputs.files.target import Items, Target
from ortperf.inputs.files.test_data import DataSet
from ortperf.inputs.generated.decoder_roles import input_roles, table_rows
from ortperf.inputs.generated.size_search import longest_that_fits
from ortperf.inputs.tokenizer import Encoded, Text, Tokenizer
from ortperf.model import config
from ortperf.model.config import size_in
from ortperf.runtime.arrays import Array, Value, numpy_dtype
from ortperf.runtime.ports import Port, is_integer
from ortperf.schema.quality import Example, Label
from ortperf.units import plural

RECORD_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")

# The usual names of the fields that hold text, the likeliest first. A pair goes to the model as one sequence.
_TEXT_FIELDS = (
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question", "context"),
    ("query", "passage"),
    ("query", "document"),
    *((name,) for name in ("text", "sentence", "prompt", "content", "query", "question", "input", "document")),
)
_NO_LABELS = Labels()
_SEGMENTS_NAME = re.compile("type_id|segment", re.IGNORECASE)
_LEAST_VOCABULARY = 17  # A smaller table is for segments or categories.


class Line(NamedTuple):
    file: Path
    number: int
    text: Text
    label: Label | None = None
    place: int | None = None  # Among the texts of all the files.

    @property
    def name(self) -> str:
        return f"{self.file.name}:{self.number}"

    def data_set(self, inputs: dict[str, Value]) -> DataSet:
        example = Example(
            self.name, self.text if isinstance(self.text, str) else " / ".join(self.text), self.label, number=self.place
        )
        return DataSet(self.name, inputs, {}, [self.file], [], (example,))


def _text_fields(names: list[str]) -> list[str]:
    """Those of these names that are known to hold the text, in any letter case. Empty if none is."""
    by_lower_case = {name.strip().lower(): name for name in names}
    known = next((fields for fields in _TEXT_FIELDS if set(fields) <= set(by_lower_case)), ())
    return [by_lower_case[field] for field in known]


def _as_text(parts: list[str]) -> Text:
    return parts[0].strip() if len(parts) == 1 else (parts[0].strip(), parts[1].strip())


def _text_of_record(record: object, place: str) -> Text:
    """A record is a string, a list of two, or an object with a known field or only one string."""
    parts = [record]
    if isinstance(record, Mapping):
        strings = {name: value for name, value in record.items() if isinstance(value, str)}
        fields = _text_fields(list(strings)) or list(strings)[: 1 if len(strings) == 1 else 0]
        if not fields:
            raise InputError(f"{place} has the fields {', '.join(record) or 'none'}. It needs a string named 'text'.")
        parts = [strings[field] for field in fields]
    elif isinstance(record, list) and len(record) in (1, 2):
        parts = record
    if not all(isinstance(part, str) for part in parts):
        raise InputError(f'{place} holds no text. Write a record such as {{"text": "..."}}.')
    try:
        "".join(map(str, parts)).encode()
    except UnicodeError as error:
        raise InputError(f"{place} is not valid Unicode: {error}.") from None
    return _as_text(list(map(str, parts)))


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            yield number, line.strip()


def read_records(path: Path) -> Iterator[tuple[int, object]]:
    """Each record of a JSON Lines file, with its line's number."""
    for number, line in _numbered_lines(path):
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {number}, is no whole JSON record: {error}.") from None


def _lines_of_table(path: Path, labels: Labels) -> list[Line]:
    """The header names the column with the text. A table of one column, besides any labels, needs no name for it."""
    rows = read_cells(path).rows
    for index, header in enumerate(rows):
        label_name = labels.column_among(header.cells)
        others = [name for name in header.cells if name != label_name]
        if fields := _text_fields(others) or (others if label_name and len(others) == 1 else []):
            lines = []
            for row in rows[index + 1 :]:
                row.require_width_of(header, path)
                cells = dict(reversed(list(zip(header.cells, row.cells, strict=True))))
                text = _as_text([cells[field] for field in fields])
                lines.append(Line(path, row.line, text, as_label(cells[label_name]) if label_name else None))
            return lines
    if any(len(row.cells) > 1 for row in rows):
        raise InputError(f"{path} has several columns. In its header, name the one with the text 'text'.")
    return [Line(path, row.line, row.cells[0]) for row in rows]


def _line_of_record(path: Path, number: int, record: object, labels: Labels) -> Line:
    label = None
    if isinstance(record, dict) and (label_name := labels.column_among(list(record))):
        label = as_label(record.pop(label_name))
    return Line(path, number, _text_of_record(record, f"{path}, line {number},"), label)


def read_lines(path: Path, labels: Labels = _NO_LABELS) -> list[Line]:
    """Empty lines are left out."""
    if path.suffix.lower() in TABLE_SUFFIXES:
        lines = _lines_of_table(path, labels)
    elif path.suffix.lower() in RECORD_SUFFIXES:
        lines = [_line_of_record(path, number, record, labels) for number, record in read_records(path)]
    else:
        lines = [Line(path, number, text) for number, text in _numbered_lines(path)]
    if not all(isinstance(line.text, str) for line in lines) and labels.in_pairs():
        lines = [
            line if isinstance(line.text, str) else line._replace(text=line.text[0], label=line.text[1])
            for line in lines
        ]
    return [line for line in lines if line.text]


def _token_port(target: Target) -> Port | None:
    """The input that is named as tokens, or else the one that is looked up in the largest table."""
    graph = target.generator.graph
    ports = [port for port in target.ports if is_integer(port.dtype) and len(target.shape(port)) in (1, 2)]
    roles = input_roles(graph, ports, None)
    sequences = [port for port in ports if target.key(port, -1) or target.shape(port)[-1] > 1]
    named = [port for port in sequences if roles[port.name] == "tokens" and re.search("ids|tokens", port.name.lower())]
    rows = {port.name: table_rows(graph, port.name) or 0 for port in sequences}
    looked_up = [port for port in sequences if rows[port.name] >= _LEAST_VOCABULARY]
    return named[0] if named else max(looked_up, key=lambda port: rows[port.name], default=None)


def _string_port(target: Target) -> Port | None:
    """The model's only input, if that takes one string for each item."""
    if len(target.ports) != 1:
        return None
    (port,) = target.ports
    takes_one = all(target.key(port, axis) or size == 1 for axis, size in enumerate(target.shape(port)) if axis)
    return port if port.dtype == "string" and port.kind == "tensor" and takes_one else None


def takes_text(target: Target) -> bool:
    return bool(_string_port(target) or _token_port(target))


def _as_strings(lines: list[Line], port: Port, target: Target) -> Items:
    rank = len(target.shape(port))
    sets = []
    for line in lines:
        text = line.text if isinstance(line.text, str) else " ".join(line.text)
        sets.append(line.data_set({port.name: np.full([1] * rank, text, object)}))
    return Items(sets, [f"Read {plural(len(lines), 'text')}."], {port.name: 0} if rank else {})


class _TokenInputs:
    """The inputs that a tokenizer fills: the tokens, and any mask and segments of the same shape."""

    def __init__(self, target: Target, tokens: Port) -> None:
        self._target = target
        self.tokens = tokens
        self._shape = target.shape(tokens)
        self._length_axis = 0 if len(self._shape) == 2 and target.batch_axis(tokens) == 1 else -1
        alike = [port for port in target.ports if port is not tokens and target.shape(port) == self._shape]
        alike = [port for port in alike if "encoder" not in port.name or "encoder" in tokens.name]
        self._mask = next((port for port in alike if target.choice.recipes[port.name].is_mask), None)
        self._segments = next((port for port in alike if _SEGMENTS_NAME.search(port.name)), None)
        self._ports = [port for port in (tokens, self._mask, self._segments) if port]

    @property
    def fixed_length(self) -> int | None:
        """The length that the graph or the user asks for."""
        return None if self._target.is_open(self.tokens, self._length_axis) else self._shape[self._length_axis]

    @property
    def batch_axes(self) -> dict[str, int]:
        return {port.name: self._target.batch_axis(self.tokens) for port in self._ports if len(self._shape) == 2}

    def limit(self, longest: int) -> int:
        """The most tokens that the model takes, or `longest` if that is less."""
        settings = self._target.model.config
        stated = [size_in(settings.tokenizer_settings, "model_max_length")]
        if "relative_attention_num_buckets" not in settings.model:
            stated += [size_in(settings.model, key) for key in ("max_position_embeddings", "n_positions")]
        keys = [key for port in self._ports if (key := self._target.key(port, self._length_axis))]
        wanted = min([longest, *filter(None, stated)])
        return longest_that_fits(self._target.generator, self._target.choice, keys, wanted)

    def fillers(self, pad_token: int) -> dict[str, int]:
        return {port.name: self._target.filler(port.name) for port in self._ports} | {self.tokens.name: pad_token}

    def arrays(self, encoded: Encoded, fillers: dict[str, int]) -> dict[str, Array]:
        rows = {self.tokens: encoded.tokens}
        if self._mask:
            rows[self._mask] = [1 - fillers[self._mask.name]] * len(encoded.tokens)
        if self._segments:
            rows[self._segments] = encoded.segments
        shape = [1] * len(self._shape)
        shape[self._length_axis] = -1
        padding = (self.fixed_length or len(encoded.tokens)) - len(encoded.tokens)
        return {
            port.name: np.array(row + [fillers[port.name]] * padding).astype(numpy_dtype(port.dtype)).reshape(shape)
            for port, row in rows.items()
        }


def _tokenizer_path(target: Target) -> Path:
    path = target.model.config.path(config.TOKENIZER)
    if path is None:
        raise InputError(
            f"--inputs holds text, and there is no {config.TOKENIZER} beside {target.model.file.source}. "
            "Copy the model's own into its folder."
        )
    return path


def _check_tokens(lines: list[Line], encodings: list[Encoded], target: Target, port: Port) -> None:
    rows = table_rows(target.generator.graph, port.name)
    for line, encoded in zip(lines, encodings, strict=True):
        if not encoded.tokens:
            raise InputError(f"{line.file}, line {line.number}, gives no tokens.")
        if rows and max(encoded.tokens) >= rows:
            raise InputError(
                f"{_tokenizer_path(target)} gives the token {max(encoded.tokens):,} for {line.name}, and "
                f"{target.model.file.source} has only {rows:,}. It is another model's tokenizer."
            )


def _as_tokens(lines: list[Line], port: Port, target: Target) -> Items:
    dimensions = target.generator.dimensions
    # A text is a prompt, so nothing comes before it.
    dims = {dimensions.past: 0} if dimensions.past and dimensions.past not in dimensions.pinned else {}
    if dims:
        target = target.with_default_dims(dims)
    inputs = _TokenInputs(target, port)
    path = _tokenizer_path(target)
    texts = [line.text for line in lines]
    tokenizer = Tokenizer(path)
    encodings = tokenizer.encode(texts)
    limit = inputs.fixed_length or inputs.limit(max(len(encoded.tokens) for encoded in encodings))
    note = f"Tokenised {plural(len(lines), 'text')} with {target.model.config.name_of(config.TOKENIZER)}."
    if cut_count := sum(len(encoded.tokens) > limit for encoded in encodings):
        encodings = Tokenizer(path, limit).encode(texts)
        note += f" Cut {cut_count:,} of them to {limit:,} tokens."
    if inputs.fixed_length and any(len(encoded.tokens) < limit for encoded in encodings):
        note += f" Padded the shorter ones to {limit:,} tokens."
    _check_tokens(lines, encodings, target, port)
    fillers = inputs.fillers(tokenizer.pad_token or size_in(target.model.config.model, "pad_token_id") or 0)
    sets = [
        line.data_set(dict(inputs.arrays(encoded, fillers))) for line, encoded in zip(lines, encodings, strict=True)
    ]
    return Items(sets, [note], inputs.batch_axes, fillers, dims=dims)


def text_items(files: list[Path], target: Target, least: int) -> Iterator[Items]:
    """A page at a time. `least` is the number of items that a page must have."""
    string_port = _string_port(target)
    port = string_port or _token_port(target)
    if port is None:
        raise target.refusal("text", "tokens or strings")
    for some_files in pages_of(files, "file", target.options.seed, least):
        every_line = [line for file in some_files.items for line in read_lines(file, target.labels)]
        every_line = [line._replace(place=place) for place, line in enumerate(every_line)]
        if not every_line:
            raise InputError(f"{some_files.items[0]} holds no text.")
        for lines, share, notes in pages_of(every_line, "text", target.options.seed, least):
            items = _as_strings(lines, port, target) if string_port else _as_tokens(lines, port, target)
            items.notes[:0] = [*some_files.notes, *notes]
            items.share = some_files.share * share
            items.count = len(every_line) if some_files.share == 1 else 0
            yield items
