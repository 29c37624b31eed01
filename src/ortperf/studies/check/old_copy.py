"""Copies a model out of a git revision, with its external data, its partner models and its configuration."""

import os
from pathlib import Path

from ortperf.errors import ModelError, OrtperfError, writing_scratch
from ortperf.model.decoder_files import locate_decoder
from ortperf.model.git.revision import NotInGit, Revision
from ortperf.model.load import external_names, is_ort_format, locate_model
from ortperf.model.proto import read_model_proto

MODEL_SUFFIXES = (".onnx", ".ort")
_CONFIGURATION_SUFFIX = ".json"
_EXPORT_FOLDER = "onnx"  # A repository of the Hub keeps its models there, and their configuration above it.


def files_in_use(model: Path, with_partners: bool) -> list[Path]:
    """The model files that a benchmark loads from this file or folder on disk. Empty if it cannot be loaded."""
    try:
        if not with_partners:
            return [locate_model(model)]
        folder, names = locate_decoder(str(model))
    except (ModelError, OSError):
        return []
    return [folder / name for name in names if name]


def _models_under(revision: Revision, folder: Path) -> list[Path]:
    return revision.files_in(folder, MODEL_SUFFIXES) or revision.files_in(folder / _EXPORT_FOLDER, MODEL_SUFFIXES)


def has_model(revision: Revision, model: Path) -> bool:
    """Whether the revision has this file, or a folder with a model there."""
    return revision.has_file(model) or bool(_models_under(revision, model))


def _external_data_of(model: Path) -> list[str]:
    try:
        return [] if is_ort_format(model) else external_names(read_model_proto(model), model)
    except ModelError:
        return []  # It was damaged in the revision. Whoever loads the copy is told how.


def _copy_file(source: Path, target: Path) -> None:
    try:
        content = source.read_bytes()
    except OSError as error:
        raise OrtperfError(f"{source} cannot be read: {error.strerror}.") from None
    with writing_scratch(str(target)):
        target.write_bytes(content)


class OldCopy:
    """The copy of a model that the revision has at `old`. Links become plain files.

    `present_files` are the model files that the benchmark loads now, if they are on disk.
    """

    def __init__(self, revision: Revision, old: Path, present_files: list[Path], with_partners: bool) -> None:
        self._revision = revision
        self._old = old
        self._present_files = present_files
        self._with_partners = with_partners
        self._is_file = revision.has_file(old)
        self._folder = old.parent if self._is_file else _models_under(revision, old)[0].parent
        # Where a file that git does not hold may lie. If the model was moved, it may have come along or stayed.
        self._folders_on_disk = list(dict.fromkeys([self._folder, *(file.parent for file in present_files)]))

    def _models(self) -> list[Path]:
        if self._is_file and not self._with_partners:
            return [self._old]
        beside = self._revision.files_in(self._folder, MODEL_SUFFIXES)
        return list(dict.fromkeys([self._old, *beside])) if self._is_file else beside

    def _require_every_model(self) -> None:
        """Without a model that git does not hold, another in the folder would be taken, or a partner be missed."""
        if self._is_file and len(self._present_files) <= 1:
            return
        for file in self._present_files:
            was_there = self._revision.has_file(self._folder / file.name)
            if file.parent == self._folder and not was_there and self._revision.checkout.tracking_of(file) != "tracked":
                raise NotInGit(f"needs {file.name}, which is not tracked by git")

    def _extract_external_data(self, model: Path) -> None:
        for name in _external_data_of(model):
            relative = os.path.normpath(name)
            if self._revision.has_file(self._folder / relative):
                self._revision.extract(self._folder / relative, model.parent / relative)
            elif any(os.path.exists(folder / relative) for folder in self._folders_on_disk):
                raise NotInGit(f"keeps its weights in {name}, which git does not have at {self._revision.name}")

    def _extract_configuration(self, folder: Path, folders_on_disk: list[Path], copy: Path) -> None:
        """A file that the revision lacks, such as an ignored tokenizer, is the working tree's."""
        for file in self._revision.files_in(folder, (_CONFIGURATION_SUFFIX,)):
            self._revision.extract(file, copy / file.name)
        for folder_on_disk in folders_on_disk:
            for file in folder_on_disk.glob(f"*{_CONFIGURATION_SUFFIX}"):
                if os.path.isfile(file) and not os.path.exists(copy / file.name):
                    _copy_file(file, copy / file.name)

    def write(self, scratch: Path) -> Path:
        """Returns the copy's file or folder, under `scratch`. What was damaged or missing in the revision stays so."""
        self._require_every_model()
        folder = scratch / self._folder.name
        for model in self._models():
            self._revision.extract(model, folder / model.name)
        self._extract_configuration(self._folder, self._folders_on_disk, folder)
        if self._revision.resolve(self._folder) != self._revision.root:
            parents = [folder_on_disk.parent for folder_on_disk in self._folders_on_disk]
            self._extract_configuration(self._folder.parent, parents, scratch)
        copy = folder / self._old.name if self._is_file else folder
        for model in files_in_use(copy, self._with_partners):
            self._extract_external_data(model)
        return copy
