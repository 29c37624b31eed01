"""Turns what a user calls MODEL into a checked file, its graph and its inputs."""

import os
import posixpath
import subprocess
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from ortperf.errors import ModelError, UsageError
from ortperf.files import BackgroundHash, sha256_of
from ortperf.model import hub
from ortperf.model.config import Config, finder_in
from ortperf.model.git.command import git_environment, lies_in_checkout
from ortperf.model.proto import all_tensors, context_binaries, fed_inputs, pb, port_of, read_model_proto
from ortperf.model.scores import score_outputs
from ortperf.model.traits import read_traits
from ortperf.runtime.ports import BY_ONNX_NUMBER, Port, byte_count
from ortperf.schema.plan import ModelFile

Source = str | os.PathLike[str]

_GIT_WAIT_S = 5  # The commit is only a label, and not worth a long wait.


class Model(NamedTuple):
    file: ModelFile
    proto: pb.ModelProto  # Without weights. Empty for an .ort file, whose ports only the runtime can tell.
    inputs: list[Port]
    outputs: list[Port]
    folder: Path  # Where its test data lies.
    config: Config
    notes: tuple[str, ...] = ()

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.proto.metadata_props}


def is_ort_format(path: Path) -> bool:
    return path.suffix.lower() == ".ort"


def _stays_in_folder(location: str) -> bool:
    """Whether a relative path stays inside its folder, read with either Windows' or POSIX's separators."""
    windows_path = PureWindowsPath(location)
    if not location or "\0" in location or windows_path.anchor:
        return False
    normalised = PurePosixPath(os.path.normpath(windows_path.as_posix()))
    return normalised.parts[:1] != ("..",)


def _check_location(path: Path, content: str, location: str) -> None:
    if not _stays_in_folder(location):
        raise ModelError(
            f"{path} keeps {content} in '{location}', outside its own folder, which ortperf never reads. "
            "Save the model again with its external data beside it."
        )


def _external_sizes(model: pb.ModelProto, path: Path) -> dict[str, int]:
    """The name of each external data file, relative to the model's folder, and the bytes that it must have at least."""
    sizes: dict[str, int] = {}
    for name in context_binaries(model):
        _check_location(path, "its compiled binary", name)
        sizes[name] = 0
    for tensor in all_tensors(model):
        if tensor.data_location != pb.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name = os.fsdecode(entries.get("location", "").encode())
        _check_location(path, f"'{tensor.name}'", name)
        try:
            offset = int(entries.get("offset") or 0)
            length = int(entries.get("length") or byte_count(BY_ONNX_NUMBER[tensor.data_type], list(tensor.dims)))
        except (KeyError, ValueError):
            raise ModelError(f"{path} is damaged: the external data of '{tensor.name}' has no valid place.") from None
        sizes[name] = max(sizes.get(name, 0), offset + length)
    return sizes


def external_names(model: pb.ModelProto, path: Path) -> list[str]:
    """Relative to the model's folder, which none of them leaves."""
    return sorted(_external_sizes(model, path))


def _own_folders(path: Path) -> list[Path]:
    """Where the runtime allows external data. The model may be a link into a store, whose files then count too."""
    return [path.parent.resolve(), path.resolve().parent]


def _lies_in(file: Path, folders: list[Path]) -> bool:
    return any(file.resolve().is_relative_to(folder) for folder in folders)


def _check_external_files(path: Path, needed_sizes: dict[str, int]) -> None:
    allowed_folders = [*_own_folders(path), *filter(None, [hub.cache_around(path)])]
    for name, needed_bytes in needed_sizes.items():
        file = path.parent / name
        if not file.is_file():
            raise ModelError(f"The external data file {file} is missing. Copy it beside {path.name}.")
        if not _lies_in(file, allowed_folders):
            raise ModelError(
                f"The external data file {file} links outside the model's folder, which ortperf never reads. "
                f"Copy it beside {path.name}.{hub.advice_on_cache(path)}"
            )
        size_bytes = file.stat().st_size
        if size_bytes < needed_bytes:
            raise ModelError(
                f"The external data file {file} is short: it has {size_bytes:,} bytes, and the model needs "
                f"{needed_bytes:,}. Download it again ('git lfs pull' in a Git clone)."
            )


def download_model(file: hub.HubPath) -> Path:
    """Fetches a model with its external data, and returns its path in the Hub's cache."""
    path = file.download()
    if not is_ort_format(path):
        for name in _external_sizes(read_model_proto(path), path):
            file._replace(path=posixpath.normpath(posixpath.join(posixpath.dirname(file.path), name))).download()
    return path


def models_in(folder: Path) -> list[Path]:
    """Its .onnx files, or else its .ort files."""
    files = sorted(folder.iterdir())
    return [file for file in files if file.suffix.lower() == ".onnx"] or list(filter(is_ort_format, files))


def _choice_notes(source: Source, path: Path) -> tuple[str, ...]:
    """Says which model was taken, if the source is a folder with several."""
    others = [file.name for file in models_in(Path(source)) if file.name != path.name] if os.path.isdir(source) else []
    return (f"Using {path.name} in {source}, which also holds {', '.join(others)}.",) if others else ()


def _model_in_folder(folder: Path) -> Path:
    """The folder's only model, or the one that is named 'model'."""
    files = models_in(folder)
    for file in files:
        if len(files) == 1 or file.stem == "model":
            return file
    content = f"several models ({', '.join(file.name for file in files)})" if files else "no .onnx or .ort file"
    has_decoder = any("decoder" in file.name for file in files)
    advice = " 'ortperf generate' takes a whole folder of an encoder and decoders." if has_decoder else ""
    raise ModelError(f"The folder {folder} holds {content}. Name the model's file.{advice}")


def locate_model(source: Source) -> Path:
    """The model's file, downloaded if need be. Links are not followed, since external data lies beside the link."""
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"Workers load the model from a file, so give its path, not a {type(source).__name__}.")
    if os.fspath(source).startswith(hub.SCHEME):
        file = hub.parse_uri(os.fspath(source))
        if not file.path:
            raise UsageError(
                f"'{source}' names no file. Write hf://OWNER/REPO/PATH, such as hf://OWNER/REPO/model.onnx."
            )
        return download_model(file)
    path = Path(source)
    if os.path.isdir(path):
        path = _model_in_folder(path)
    if not os.path.isfile(path):
        problem = "is not a regular file" if os.path.exists(path) else "does not exist"
        raise ModelError(
            f"{path} {problem}. MODEL is an .onnx or .ort file, a folder holding one, or hf://OWNER/REPO/PATH."
        )
    return path.absolute()


def _checked_out_commit(folder: Path) -> str | None:
    """None outside a git repository, and where git is not installed."""
    if not lies_in_checkout(folder):
        return None
    command = ["git", "-C", str(folder), "rev-parse", "--verify", "--quiet", "HEAD"]
    try:
        git = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_GIT_WAIT_S,
            env=git_environment(),
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return git.stdout.strip() if git.returncode == 0 else None


def read_model(source: Source, path: Path) -> Model:
    """Reads the model at `path` without its weights, checks its external data, and hashes all its files."""
    folder = path.parent
    try:
        changed_ns = path.stat().st_ctime_ns
        digest = BackgroundHash(path)
        proto = pb.ModelProto() if is_ort_format(path) else read_model_proto(path)
        external_sizes = _external_sizes(proto, path)
        _check_external_files(path, external_sizes)
        data_names = sorted(external_sizes)
        if not all(_lies_in(folder / name, _own_folders(path)) for name in data_names):
            path = hub.gather_files(path, data_names)
            changed_ns = path.stat().st_ctime_ns
        external_stats = [(path.parent / name).stat() for name in data_names]
        file = ModelFile(
            source=os.fspath(source),
            path=str(path),
            size_bytes=path.stat().st_size + sum(stat.st_size for stat in external_stats),
            changed_ns=[changed_ns, *(stat.st_ctime_ns for stat in external_stats)],
            score_outputs=score_outputs(proto.graph),
            traits=read_traits(proto),
            external_files=data_names,
            external_sha256=[sha256_of(path.parent / name) for name in data_names],
            commit=_checked_out_commit(folder),
            sha256=digest.result(),
        )
    except OSError as error:
        raise ModelError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
    inputs = [port_of(value) for value in fed_inputs(proto)]
    outputs = [port_of(value) for value in proto.graph.output]
    is_on_hub = file.source.startswith(hub.SCHEME)
    config = Config(hub.parse_uri(file.source).find_beside if is_on_hub else finder_in(folder))
    return Model(file, proto, inputs, outputs, folder, config, _choice_notes(source, path))


def changed_file(model: ModelFile) -> str | None:
    """The first of a model's files whose content is no longer what was hashed. Only touching a file is no change."""
    digests = [model.sha256, *model.external_sha256]
    for path, digest, changed_ns in zip(model.files, digests, model.changed_ns, strict=False):
        try:
            if os.stat(path).st_ctime_ns != changed_ns and sha256_of(path) != digest:
                return path
        except OSError:
            return path
    return None
