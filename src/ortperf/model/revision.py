"""Takes a model from a git revision, with its external data and through Git LFS. The working tree is only read."""

import os
import shutil
import subprocess
from pathlib import Path

from ortperf.errors import ModelError, UsageError
from ortperf.model.load import external_names, is_ort_format
from ortperf.model.proto import read_model_proto

_LFS_POINTER_START = b"version https://git-lfs"
_MODEL_SUFFIXES = (".onnx", ".ort")


def _git(folder: Path, *words: str) -> "subprocess.CompletedProcess[bytes]":
    try:
        return subprocess.run(["git", "-C", folder, *words], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise UsageError(f"--against needs git, which cannot be run: {error.strerror}.") from None


class Revision:
    """A commit of the repository that holds `folder`."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        root = _git(folder, "rev-parse", "--show-toplevel")
        if root.returncode:
            raise UsageError(f"--against needs a git repository, and {folder.absolute()} is in none.")
        self._root = Path(os.fsdecode(root.stdout.removesuffix(b"\n"))).resolve()
        commit = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        if commit.returncode:
            raise UsageError(f"The repository has no revision '{name}'. In a shallow clone, fetch it first.")
        self._commit = commit.stdout.decode().strip()

    def holds_path(self, path: Path) -> bool:
        """Whether the path lies in the repository's folder."""
        return path.resolve().is_relative_to(self._root)

    def _files_in(self, folder: Path) -> list[str]:
        listed = _git(self._root, "ls-tree", "-z", "--name-only", f"{self._commit}:{'/'.join(folder.parts)}")
        return [os.fsdecode(name) for name in listed.stdout.split(b"\0") if name]

    def _write(self, words: list[str], source: Path | None, target: Path) -> str | None:
        """Writes what git prints to a file. Returns git's complaint, if it has one."""
        with open(source or os.devnull, "rb") as given, target.open("wb") as file:
            git = subprocess.run(["git", "-C", self._root, *words], stdin=given, stdout=file, stderr=subprocess.PIPE)
        return f"Git said: {' '.join(git.stderr.decode(errors='replace').split())}" if git.returncode else None

    def _extract(self, name: Path, copy: Path) -> Path:
        """`name` is relative to the repository, and `copy` is the folder that stands in for that."""
        target = copy / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if self._write(["cat-file", "blob", f"{self._commit}:{name.as_posix()}"], None, target):
            raise ModelError(f"The revision {self.name} has no file {name}, which its model needs.")
        if _is_pointer(target):
            pointer = target.replace(copy / "pointer")
            complaint = self._write(["lfs", "smudge", "--", name.as_posix()], pointer, target)
            if complaint or _is_pointer(target):
                raise ModelError(f"Git LFS could not give {name} at {self.name}. Is it installed? {complaint or ''}")
        return target

    def _extract_model(self, name: Path, copy: Path) -> None:
        model = self._extract(name, copy)
        if not is_ort_format(model):
            for external in external_names(read_model_proto(model), model):
                self._extract(Path(os.path.normpath(name.parent / external)), copy)

    def _extract_configuration(self, folder: Path, copy: Path) -> None:
        """A file that the revision lacks, such as an ignored tokenizer, is the working tree's."""
        (copy / folder).mkdir(parents=True, exist_ok=True)
        for file in (self._root / folder).glob("*.json"):
            if file.is_file():
                shutil.copyfile(file, copy / folder / file.name)
        for name in self._files_in(folder):
            if name.endswith(".json"):
                self._extract(folder / name, copy)

    def copy_of(self, model: Path, copy: Path, with_partners: bool) -> Path | None:
        """The model's file or folder under `copy`. None if the revision does not have it.

        With partners, the other models beside it come too, as a decoder needs its encoder.
        """
        name = model.resolve().relative_to(self._root)
        folder = name if model.is_dir() else name.parent
        if model.is_dir() and (model / "onnx").is_dir():
            folder /= "onnx"
        stored = self._files_in(folder)
        models = [file for file in stored if file.lower().endswith(_MODEL_SUFFIXES)]
        if not models or not (model.is_dir() or name.name in stored):
            return None
        for file in models if with_partners or model.is_dir() else [name.name]:
            self._extract_model(folder / file, copy)
        for holder in dict.fromkeys([folder, folder.parent]):
            self._extract_configuration(holder, copy)
        return copy / name


def _is_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER_START)) == _LFS_POINTER_START
