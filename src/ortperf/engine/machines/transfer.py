"""How a Case's files get to another machine's store, and how the Case finds them there."""

import os
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from ortperf.engine.machines.store import Bundle
from ortperf.errors import OrtperfError
from ortperf.files import sha256_of
from ortperf.runtime.libraries import find_library
from ortperf.runtime.options import with_installed_libraries
from ortperf.schema.plan import Case

_PIECE_BYTES = 4 << 20  # Files travel in pieces, so that neither end holds a whole model in memory.
_LIBRARY_NAME = re.compile(r"\.(so(\.[\d.]+)?|dll|dylib)$")
_MOST_SIBLINGS = 100
_DIGESTS_KEPT = 1024


class Parcel(NamedTuple):
    bundles: dict[str, Bundle]  # By each path that the receiver will be given.
    file_by_digest: dict[str, str]


@lru_cache(_DIGESTS_KEPT)
def _digest(path: str, state: tuple[int, ...]) -> str:
    return sha256_of(path)


def add_bundle(parcel: Parcel, path: str, companions: Iterable[str] = ()) -> None:
    """The companions are relative to the file's folder, and arrive in one folder with it."""
    bundle = parcel.bundles[path] = {}
    for name in [os.path.basename(path), *companions]:
        file = os.path.join(os.path.dirname(path), name)
        status = os.stat(file)
        bundle[name] = _digest(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        parcel.file_by_digest[bundle[name]] = file


def _sibling_libraries(path: str) -> list[str]:
    """The libraries that a library may load from its own folder. A folder of very many is the system's."""
    names = sorted(entry.name for entry in os.scandir(os.path.dirname(path) or os.curdir) if entry.is_file())
    libraries = [name for name in names if _LIBRARY_NAME.search(name) and name != os.path.basename(path)]
    return libraries if len(libraries) <= _MOST_SIBLINGS else []


def parcel_of(cases: Iterable[Case]) -> Parcel:
    """A runtime that is a path here is sent. Any other is found, or fetched, there."""
    parcel = Parcel({}, {})
    for case in cases:
        companions = {model.path: model.external_files for model in case.models}
        companions |= {case.workload.file: [], case.workload.expected_file: []}
        for path in case.travelling_files():
            add_bundle(parcel, path, companions[path] if path in companions else _sibling_libraries(path))
        if (runtime := case.session.runtime) and os.path.exists(runtime):
            library = find_library(runtime)
            add_bundle(parcel, library, _sibling_libraries(library))
            parcel.bundles[runtime] = parcel.bundles[library]
    return parcel


def send(
    parcel: Parcel,
    reserve: Callable[[list[str]], list[str]],
    receive: Callable[[str, str, bytes], None],
    on_progress: Callable[[int, int], None] = lambda sent_bytes, all_bytes: None,
) -> None:
    """Sends the files that a store lacks. `reserve` and `receive` stand for its methods."""
    missing = {digest: parcel.file_by_digest[digest] for digest in reserve(list(parcel.file_by_digest))}
    all_bytes = sum(map(os.path.getsize, missing.values()))
    sent_bytes = 0
    for digest, path in missing.items():
        transfer_id = secrets.token_hex(4)
        with open(path, "rb") as file:
            while piece := file.read(_PIECE_BYTES):
                on_progress(sent_bytes, all_bytes)
                receive(digest, transfer_id, piece)
                sent_bytes += len(piece)
        receive(digest, transfer_id, b"")


def arrived(case: Case, places: Mapping[str, str]) -> Case:
    """The Case as the receiving machine runs it. A library that it lacks fails this Case alone."""
    case = case.relocated(dict(places))
    try:
        return replace(case, session=with_installed_libraries(case.session))
    except OrtperfError as error:
        return replace(case, workload=replace(case.workload, error=str(error)))
