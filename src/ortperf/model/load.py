"""Turns what a user calls MODEL into a checked file, its graph and its inputs."""

import os
import posixpath
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from ortperf.errors import MissingExtra, ModelError, UsageError
from ortperf.files import digest_of
from ortperf.model.proto import all_tensors, fed_inputs, pb, port_of, read_graph
from ortperf.model.scores import score_outputs
from ortperf.runtime.ports import BY_ONNX_NUMBER, Port, byte_count
from ortperf.schema.plan import ModelFile


def external_needs(model: pb.ModelProto, path: Path) -> dict[str, int]:
    """Each file's name, relative to the model's folder, and the size that it must have at least."""
    needs: dict[str, int] = {}
    for tensor in all_tensors(model):
        if tensor.data_location != pb.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name = os.fsdecode(entries.get("location", "").encode())
        windows = PureWindowsPath(name)
        if (
            not name
            or "\0" in name
            or windows.anchor
            or PurePosixPath(os.path.normpath(windows.as_posix())).parts[:1] == ("..",)
        ):
            raise ModelError(
                f"{path} keeps '{tensor.name}' in '{name}', outside its own folder, which ortperf never reads. "
                "Save the model again with its external data beside it."
            )
        try:
            length = int(entries.get("length") or byte_count(BY_ONNX_NUMBER[tensor.data_type], list(tensor.dims)))
            needs[name] = max(needs.get(name, 0), int(entries.get("offset") or 0) + length)
        except (KeyError, ValueError):
            raise ModelError(f"{path} is damaged: the external data of '{tensor.name}' has no valid place.") from None
    return needs


def check_external(path: Path, needs: dict[str, int]) -> None:
    # In a download cache the model is itself a link into a store, and its data lies in that store too.
    homes = path.parent.resolve(), path.resolve().parent
    for name, size_bytes in needs.items():
        file = path.parent / name
        if not file.is_file():
            raise ModelError(f"The external data file {file} is missing. Copy it beside {path.name}.")
        if not any(file.resolve().is_relative_to(home) for home in homes):
            raise ModelError(
                f"The external data file {file} links outside the model's folder, which ortperf never reads. "
                f"Copy it beside {path.name}."
            )
        if (found := file.stat().st_size) < size_bytes:
            raise ModelError(
                f"The external data file {file} is short: it has {found:,} bytes, and the model needs {size_bytes:,}. "
                "Download it again ('git lfs pull' in a Git clone)."
            )


SCHEME = "hf://"


def download(source: str) -> Path:
    parts = source.removeprefix(SCHEME).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise UsageError(f"'{source}' names no file. Write hf://OWNER/REPO/PATH, such as hf://OWNER/REPO/model.onnx.")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise MissingExtra("A model from hf://", "hub") from None
    name, _, revision = parts[1].partition("@")

    def fetch(file: str) -> Path:
        try:
            return Path(hf_hub_download(f"{parts[0]}/{name}", file, revision=revision or None))
        except Exception as error:  # The client's errors have no common base.
            detail = " ".join(str(error).split())
            raise ModelError(
                f"{file} could not be downloaded from {parts[0]}/{name}. Check the name and the network; a private "
                f"repository needs HF_TOKEN. ({detail})"
            ) from None

    path = fetch(parts[2])
    if path.suffix != ".ort":
        for file in external_needs(read_graph(path), path):
            fetch(posixpath.normpath(posixpath.join(posixpath.dirname(parts[2]), file)))
    return path


Source = str | os.PathLike[str]

_GIT_WAIT_S = 5


class Model(NamedTuple):
    file: ModelFile
    graph: pb.ModelProto  # Without weights. Empty for an .ort file, whose ports only the runtime can tell.
    inputs: list[Port]
    outputs: list[Port]


def _only_model_in(folder: Path) -> Path:
    found = sorted(folder.glob("*.onnx")) or sorted(folder.glob("*.ort"))
    chosen = [file for file in found if len(found) == 1 or file.stem == "model"]
    if not chosen:
        held = f"several models ({', '.join(file.name for file in found)})" if found else "no .onnx or .ort file"
        raise ModelError(f"The folder {folder} holds {held}. Name the model's file.")
    return chosen[0]


def locate_model(source: Source) -> Path:
    """Downloads if need be. Links are not followed, since external data lies beside the link."""
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"Workers load the model from a file, so give its path, not a {type(source).__name__}.")
    if os.fspath(source).startswith(SCHEME):
        return download(os.fspath(source))
    path = Path(source)
    if os.path.isdir(path):
        path = _only_model_in(path)
    if not os.path.isfile(path):
        state = "is not a regular file" if os.path.exists(path) else "does not exist"
        raise ModelError(
            f"{path} {state}. MODEL is an .onnx or .ort file, a folder holding one, or hf://OWNER/REPO/PATH."
        )
    return path.absolute()


def _checked_out_commit(folder: Path) -> str | None:
    """None outside a git repository, and where git is not installed."""
    command = ["git", "-C", str(folder), "rev-parse", "--verify", "--quiet", "HEAD"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_GIT_WAIT_S)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def read_model(source: Source, path: Path) -> Model:
    try:
        changed_ns = path.stat().st_ctime_ns
        with ThreadPoolExecutor() as pool:  # Hashing runs beside the reading of the graph, and file beside file.
            digest = pool.submit(digest_of, path)
            commit = pool.submit(_checked_out_commit, path.parent)
            graph = pb.ModelProto() if path.suffix == ".ort" else read_graph(path)
            needs = external_needs(graph, path)
            check_external(path, needs)
            external_paths = [path.parent / name for name in sorted(needs)]
            external_stats = [external.stat() for external in external_paths]
            file = ModelFile(
                source=os.fspath(source),
                path=str(path),
                size_bytes=path.stat().st_size + sum(stat.st_size for stat in external_stats),
                changed_ns=[changed_ns, *(stat.st_ctime_ns for stat in external_stats)],
                score_outputs=score_outputs(graph.graph),
                external_files=sorted(needs),
                external_sha256=list(pool.map(digest_of, external_paths)),
                sha256=digest.result(),
                commit=commit.result(),
            )
    except OSError as error:
        raise ModelError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
    inputs = [port_of(value) for value in fed_inputs(graph)]
    return Model(file, graph, inputs, [port_of(value) for value in graph.graph.output])


def changed_file(model: ModelFile) -> str | None:
    """The first of a model's files whose content is no longer what was hashed. Only touching a file is no change."""
    digests = [model.sha256, *model.external_sha256]
    for path, digest, changed_ns in zip(model.files, digests, model.changed_ns, strict=False):
        try:
            if os.stat(path).st_ctime_ns != changed_ns and digest_of(path) != digest:
                return path
        except OSError:
            return path
    return None
