"""Turns what --inputs names into data sets for a model."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ortperf.errors import InputError, MissingExtra
from ortperf.inputs.files.arrays import data_set_from, read_arrays_in
from ortperf.inputs.files.batches import asked_batch, in_batches, split_into_items
from ortperf.inputs.files.file_checks import check_file, reading_files
from ortperf.inputs.files.folders import Listing, find_data
from ortperf.inputs.files.labels import with_folders
from ortperf.inputs.files.records import LINES_SUFFIXES, RECORD_SUFFIXES, read_records
from ortperf.inputs.files.sampling import Page, pages_of, read_pages
from ortperf.inputs.files.tables import table_items
from ortperf.inputs.files.target import Items, Target
from ortperf.inputs.files.test_data import DataSet
from ortperf.inputs.files.text import takes_text, text_items
from ortperf.inputs.generated.encoded import encoding_of
from ortperf.units import plural


def regrouped(sets: list[DataSet], target: Target) -> Items:
    """Data sets of arrays stay as they are, unless the user asked for another batch."""
    items = split_into_items(sets, target) if asked_batch(target) else None
    return in_batches(items, target) if items else Items(sets, [])


def _holds_arrays(path: Path, target: Target) -> bool:
    """Whether records hold the model's inputs as they are, as opposed to texts or the cells of a table."""
    _, first = next(read_records(path), (0, None))
    ports = {port.name: port for port in target.model.inputs}
    is_lines = path.suffix.lower() in LINES_SUFFIXES
    if target.options.columns:
        return False
    if isinstance(first, dict) and first:
        named = [(ports[name], value) for name, value in first.items() if name in ports]
        if any(isinstance(value, list | dict) for _, value in named):
            return True
        if any(not port.shape and not (is_lines and isinstance(value, str)) for port, value in named):
            return True  # The input is one number.
        # Arrays under a wrong name get the error that says so.
        return not is_lines and all(isinstance(value, list | dict) for value in first.values())
    takes_tokens = takes_text(target) and all(port.dtype != "string" for port in ports.values())
    return not is_lines and not (isinstance(first, str) and takes_tokens)


def _records_of_arrays(path: Path, target: Target) -> Iterator[DataSet]:
    names = {port.name for port in target.model.inputs}
    for number, record in read_records(path):
        if not isinstance(record, dict) or not names & set(record):
            raise InputError(f"{path}, line {number}, holds none of the model's inputs.")
        yield data_set_from(f"{path.name}:{number}", record, target.model, [path], target.labels)


def _whole_files(listing: Listing, target: Target) -> Iterator[Items] | None:
    """For a model that decodes pictures or sound itself."""
    for port in target.ports:
        encoding = encoding_of(target.generator.graph, port.name)
        if encoding and encoding.medium == listing.kind:
            break
    else:
        return None

    def read(path: Path) -> list[DataSet]:
        check_file(path)
        content = np.fromfile(path, np.uint8).reshape([*target.shape(port)[:-1], -1])
        return [DataSet(path.name, {port.name: content}, {}, [path], [])]

    return (
        Items(sets, [*notes, f"Read {plural(len(sets), 'file')}, which the model decodes itself."], share=share)
        for sets, share, notes, *_ in read_pages(listing.paths, read, target.options.seed, least=1)
    )


def _require(module: str, feature: str) -> None:
    if find_spec(module) is None:
        raise MissingExtra(feature, "data")


def _prepared_items(listing: Listing, target: Target) -> Iterator[Items]:
    files = listing.paths
    least = asked_batch(target) or 1
    if whole_files := _whole_files(listing, target):
        return whole_files
    if listing.kind == "images":
        _require("PIL", "Reading pictures")
        from ortperf.inputs.files.images import image_items

        return image_items(files, target, least)
    if listing.kind == "sound":
        _require("soundfile", "Reading sound")
        from ortperf.inputs.files.sound import sound_items

        return sound_items(files, target, least)
    # A spreadsheet saves a table as .txt too, and a table may have a column of text.
    return (text_items if takes_text(target) else table_items)(files, target, least)


def _pages_of_arrays(path: Path, listing: Listing, target: Target) -> Iterator[Page[DataSet]] | None:
    """None if the data has to be prepared first."""
    seed = target.options.seed
    first = listing.paths[0]
    has_records = first.is_file() and first.suffix.lower() in RECORD_SUFFIXES
    if has_records and not _holds_arrays(first, target):
        return None
    if target.options.columns and listing.kind not in ("text", "tables"):
        raise InputError(f"--column is for tables and records, and {path} holds {listing.kind}.")
    if listing.kind == "arrays":
        return read_arrays_in(path, listing, target.model, seed, target.labels, target.small_files)
    if not has_records:
        return None
    return pages_of(
        lambda: (one for file in listing.paths for one in _records_of_arrays(file, target)), "record", seed, 1
    )


def read_given(path: Path, target: Target) -> Iterator[Items]:
    """A page at a time. The first is a seeded sample of all."""
    with reading_files(path):
        listing = find_data(path, leaving_out=target.labels.file)
        if pages := _pages_of_arrays(path, listing, target):
            for page in pages:
                items = regrouped(target.labels.add_to(page.items, listing.paths, page.share == 1), target)
                yield replace(items, notes=[*listing.notes, *page.notes, *items.notes], share=page.share)
            return
        for prepared in _prepared_items(listing, target):
            if listing.kind in ("images", "sound"):
                prepared.sets = with_folders(prepared.sets, path)
            prepared.sets = target.labels.add_to(prepared.sets, listing.paths, prepared.share == 1, prepared.count)
            items = in_batches(prepared, target)
            yield replace(items, notes=[*listing.notes, *items.notes], share=prepared.share, is_prepared=True)
