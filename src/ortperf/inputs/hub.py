"""Downloads hf://OWNER/REPO/PATH, with its external data."""

import posixpath
from pathlib import Path

from ortperf.errors import MissingExtra, ModelError, UsageError
from ortperf.inputs.external import external_needs
from ortperf.inputs.graph import read_graph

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
