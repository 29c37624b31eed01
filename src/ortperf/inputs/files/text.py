"""Text for a model: each line, record or row becomes tokens, or goes in as it is where the model takes strings."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ortperf.errors import InputError
from ortperf.inputs.files.sampling import pages_of
from ortperf.inputs.files.target import Items, Target, by_pages_of_files
from ortperf.inputs.files.text_files import Line, TextFile
from ortperf.inputs.generated.decoder_roles import input_roles, table_rows
from ortperf.inputs.generated.size_search import longest_that_fits
from ortperf.inputs.tokenizer import Encoded, Tokenizer
from ortperf.model import config
from ortperf.model.config import size_in
from ortperf.runtime.arrays import Array, numpy_dtype
from ortperf.runtime.ports import Port, is_integer
from ortperf.units import plural

_SEGMENTS_NAME = re.compile("type_id|segment", re.IGNORECASE)
_LEAST_VOCABULARY = 17  # A smaller table is for segments or categories.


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


def _pages(paths: list[Path], target: Target, least: int) -> Iterator[Items]:
    string_port = _string_port(target)
    port = string_port or _token_port(target)
    if port is None:
        raise target.refusal("text", "tokens or strings")
    files = [TextFile(path, target.labels, target.options.columns) for path in paths]
    notes: list[str] = []
    for page in pages_of(lambda: (line for file in files for line in file.lines()), "text", target.options.seed, least):
        if not page.items:
            raise InputError(f"{paths[0]} holds no text.")
        notes = notes or [note for file in files if (note := file.note())]
        lines = [line._replace(place=place) for place, line in zip(page.places, page.items, strict=True)]
        items = _as_strings(lines, port, target) if string_port else _as_tokens(lines, port, target)
        yield replace(items, notes=[*page.notes, *items.notes, *notes], share=page.share, count=page.total)


def text_items(paths: list[Path], target: Target, least: int) -> Iterator[Items]:
    """A page at a time. `least` is the number of items that a page must have."""
    return by_pages_of_files(paths, lambda some: _pages(some, target, least), target.options.seed, least)
