"""Finds the data in what --inputs names, and tells which kind it is."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from ortperf.errors import InputError
from ortperf.inputs.files.test_folders import in_number_order, numbered_files
from ortperf.units import listed

Kind = Literal["arrays", "images", "sound", "text", "tables"]

_SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "arrays": (".npz", ".npy", ".pb", ".json"),
    "images": (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"),
    "sound": (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"),
    "text": (".txt", ".jsonl", ".ndjson"),
    "tables": (".csv", ".tsv"),
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes}
_SIDE_SUFFIXES = (".json", *_SUFFIXES["text"], *_SUFFIXES["tables"])  # Labels and notes come in these too.
_FORMATS = ".npz, .npy, .pb, .json, text (.txt, .jsonl), a table (.csv, .tsv), a picture or a recording"
_NAMES_LISTED = 3


class Listing(NamedTuple):
    kind: Kind
    paths: list[Path]  # Files, or for arrays also folders.
    notes: list[str]


def kind_of(path: Path) -> Kind | None:
    return _KINDS.get(path.suffix.lower())


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "Thumbs.db", "desktop.ini"))


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if _is_visible(entry.name)]
    return [Path(entry) for entry in entries if entry.is_file()], [Path(entry) for entry in entries if entry.is_dir()]


def children(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its data files and its subfolders, each in order."""
    files, subfolders = _entries(folder)
    return in_number_order(list(filter(kind_of, files))), in_number_order(subfolders)


def _unread(folder: Path, read: set[Path], folders_read: set[Path]) -> list[Path]:
    """Its files that are not read. A subfolder of which nothing is read stands for all of its own."""
    files, subfolders = _entries(folder)
    unread = in_number_order([file for file in files if file not in read])
    for subfolder in in_number_order([one for one in subfolders if one not in read]):
        unread += _unread(subfolder, read, folders_read) if subfolder in folders_read else [subfolder]
    return unread


def _files_below(folder: Path) -> Iterator[Path]:
    """Links to folders further down are not followed, since they may lead in a circle."""
    files, subfolders = children(folder)
    yield from files
    for subfolder in subfolders:
        if not subfolder.is_symlink():
            yield from _files_below(subfolder)


def _are_side_files(files: list[Path]) -> bool:
    return all(file.suffix.lower() in _SIDE_SUFFIXES for file in files)


def _main_files(files: list[Path]) -> list[Path]:
    """Those of the commonest kind. The files that may be labels or notes count only if there are no others."""
    telling = [file for file in files if not _are_side_files([file])] or files
    counts = Counter(map(kind_of, telling))
    kind = max(_SUFFIXES, key=lambda kind: counts[kind])
    return [file for file in files if kind_of(file) == kind]


def left_out_note(folder: Path, paths: list[Path]) -> list[str]:
    names = [path.name + ("/" if path.is_dir() else "") for path in paths]
    return [f"Left out of {folder.name or folder}: {listed(names, _NAMES_LISTED)}."] if paths else []


def _listing(folder: Path, kind: Kind, paths: list[Path]) -> Listing:
    folders_read = {above for parent in {path.parent for path in paths} for above in (parent, *parent.parents)}
    return Listing(kind, paths, left_out_note(folder, _unread(folder, set(paths), folders_read)))


def _listing_of_folder(folder: Path) -> Listing:
    """The data lies either in the folder itself or in its subfolders: wherever there is more of it."""
    if numbered_files(folder, "input"):
        return Listing("arrays", [folder], [])
    files, subfolders = children(folder)
    own_files = _main_files(files)
    below = {subfolder: found for subfolder in subfolders if (found := list(_files_below(subfolder)))}
    nested_files = _main_files([file for found in below.values() for file in found])
    are_only_labels = _are_side_files(own_files) and not _are_side_files(nested_files)
    if own_files and len(own_files) >= len(below) and not are_only_labels:
        kind = kind_of(own_files[0])
        assert kind
        return _listing(folder, kind, own_files)
    if not nested_files:
        raise InputError(f"The folder {folder} holds no inputs. They may be {_FORMATS}.")
    kind = kind_of(nested_files[0])
    assert kind
    paths = list(below) if kind == "arrays" else nested_files
    return _listing(folder, kind, paths)


def find_data(path: Path, leaving_out: Path | None = None) -> Listing:
    """`leaving_out` is a file of labels, which may lie among the data."""
    if path.is_dir():
        listing = _listing_of_folder(path)
        paths = [one for one in listing.paths if not (leaving_out and one.samefile(leaving_out))]
        return listing._replace(paths=paths or listing.paths)
    path.stat()  # A missing file is reported as that, whatever its name.
    kind = kind_of(path)
    if kind is None:
        raise InputError(f"{path} is not of a kind that ortperf reads: {_FORMATS}. Pickles are never loaded.")
    return Listing(kind, [path], [])
