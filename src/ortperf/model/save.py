"""Copies a model to a new name, with its external data, so that a crash never leaves half of one."""

from pathlib import Path

from ortperf.files import copy_atomically, write_atomically
from ortperf.model.proto import all_tensors, pb
from ortperf.schema.plan import ModelFile

_DIGEST_CHARACTERS = 8


def _data_name(target: Path, digest: str, is_only_file: bool) -> str:
    """An older model of that name may still need its data, so a file that exists is never replaced."""
    plain_name = f"{target.name}.data"
    is_free = is_only_file and not target.with_name(plain_name).exists()
    return plain_name if is_free else f"{target.name}.{digest[:_DIGEST_CHARACTERS]}.data"


def _save_with_data(model: ModelFile, target: Path, new_names: dict[str, str]) -> None:
    source = Path(model.path)
    for name, new_name in new_names.items():
        copy_atomically(source.parent / name, target.with_name(new_name))
    proto = pb.ModelProto.FromString(source.read_bytes())
    for tensor in all_tensors(proto):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = new_names[entry.value]
    write_atomically(target, proto.SerializeToString())


def save_model_as(model: ModelFile, target: Path) -> list[str]:
    """Returns the names of the data files. They are in place before the model that names them, and go if it fails."""
    if not model.external_files:
        copy_atomically(Path(model.path), target)
        return []
    new_names = {
        name: _data_name(target, digest, len(model.external_files) == 1)
        for name, digest in zip(model.external_files, model.external_sha256, strict=True)
    }
    new_files = [target.with_name(name) for name in new_names.values() if not target.with_name(name).exists()]
    try:
        _save_with_data(model, target, new_names)
    except BaseException:
        for file in new_files:
            file.unlink(missing_ok=True)
        raise
    return list(new_names.values())
