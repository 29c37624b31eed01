"""Turns what a user calls MODEL into a checked file, its graph and its inputs."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from ortperf.errors import ModelError
from ortperf.inputs import hub
from ortperf.inputs.external import check_external, external_needs
from ortperf.inputs.graph import fed_inputs, port_of, read_graph
from ortperf.inputs.proto import pb
from ortperf.runtime.ports import Port
from ortperf.schema.plan import ModelFile

Source = str | os.PathLike[str]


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


def read_model(source: Source, path: Path) -> Model:
    try:
        graph = pb.ModelProto() if path.suffix == ".ort" else read_graph(path)
        needs = external_needs(graph, path)
        check_external(path, needs)
        digest = digest_of(path)
        size_bytes = sum(file.stat().st_size for file in [path, *(path.parent / name for name in needs)])
    except OSError as error:
        raise ModelError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
    file = ModelFile(
        source=os.fspath(source), path=str(path), sha256=digest, size_bytes=size_bytes, external_files=sorted(needs)
    )
    return Model(
        file, graph, [port_of(each) for each in fed_inputs(graph)], [port_of(each) for each in graph.graph.output]
    )
