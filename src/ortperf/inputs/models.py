"""Turns what a user calls MODEL into a checked file, its graph and its inputs."""

import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ortperf.errors import ModelError
from ortperf.inputs import hub
from ortperf.inputs.external import check_external, external_needs
from ortperf.inputs.graph import fed_inputs, port_of, read_graph
from ortperf.inputs.proto import pb
from ortperf.inputs.scores import score_outputs
from ortperf.runtime.ports import Port
from ortperf.schema.plan import ModelFile

Source = str | os.PathLike[str]

_GIT_WAIT_S = 5


class Model(NamedTuple):
    file: ModelFile
    graph: pb.ModelProto  # Without weights. Empty for an .ort file, whose ports only the runtime can tell.
    inputs: list[Port]
    outputs: list[Port]


def digest_of(path: str | Path) -> str:
    with open(path, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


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
    if os.fspath(source).startswith(hub.SCHEME):
        return hub.download(os.fspath(source))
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
