"""The files of a repository as they were at a revision: behind its links, in its submodules and through Git LFS."""

import os
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from ortperf.errors import OrtperfError, UsageError, writing_scratch
from ortperf.model.git.checkout import SUBMODULE_MODE, Checkout, follow_links, link_on_disk
from ortperf.model.git.command import Git

_Kind = Literal["file", "folder", "link", "submodule"]
_KINDS_BY_MODE: dict[str, _Kind] = {"040000": "folder", "120000": "link", SUBMODULE_MODE: "submodule"}
_LFS_POINTER_START = b"version https://git-lfs"
# Git LFS would leave an excluded file as a pointer, and would install its hooks in the user's repository.
_LFS_SETTINGS = ("-c", "lfs.fetchinclude=", "-c", "lfs.fetchexclude=", "-c", f"core.hooksPath={os.devnull}")


class NotInGit(Exception):
    """Git works, but cannot tell what a model was. The text is a phrase that follows the benchmark's name."""


class _Entry(NamedTuple):
    kind: _Kind
    object_id: str
    checkout: Checkout  # Its repository has the object. For a submodule, it is the one that holds the submodule.


def _is_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER_START)) == _LFS_POINTER_START


class Revision:
    """A commit of the repository that holds `folder`. A path is absolute, as if the commit were checked out."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.checkout = Checkout.around(folder)
        self.root = self.checkout.root
        commit = self.checkout.git.commit(name)
        if commit is None:
            raise UsageError(f"The repository has no revision '{name}'. In a shallow clone, fetch it first.")
        self._commit = commit
        self._listing = cache(self._read_listing)

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _submodule(self, path: Path, entry: _Entry) -> Checkout:
        """The checkout that has the submodule's commit. It may have moved since the revision."""
        nearest_first = sorted(entry.checkout.submodules, key=lambda submodule: submodule.root != path)
        for submodule in nearest_first:
            if submodule.git.commit(entry.object_id):
                return submodule
        place = f"lies in the submodule {self._name_of(path)}"
        if any(submodule.root == path for submodule in nearest_first):
            raise NotInGit(f"{place}, whose commit at {self.name} has not been fetched")
        raise NotInGit(f"{place}, which is not checked out")

    def _read_listing(self, folder: Path) -> dict[str, _Entry]:
        entry = self._entry(folder)
        if entry is None or entry.kind not in ("folder", "submodule"):
            return {}
        checkout = self._submodule(folder, entry) if entry.kind == "submodule" else entry.checkout
        listing = {}
        for line in checkout.git.fields("ls-tree", "-z", entry.object_id):
            details, _, name = line.partition("\t")
            mode, _, object_id = details.split()
            listing[name] = _Entry(_KINDS_BY_MODE.get(mode, "file"), object_id, checkout)
        return listing

    def _entry(self, path: Path) -> _Entry | None:
        """Links are not followed."""
        if path == self.root:
            return _Entry("folder", self._commit, self.checkout)
        if not path.is_relative_to(self.root):
            return None
        return self._listing(path.parent).get(path.name)

    def _read_link(self, path: Path) -> str | None:
        if not path.is_relative_to(self.root):
            return link_on_disk(path)
        entry = self._entry(path)
        if entry is None or entry.kind != "link":
            return None
        return entry.checkout.git.read("cat-file", "blob", entry.object_id)

    def resolve(self, path: Path) -> Path:
        """Where the path led, through the links as they were."""
        return follow_links(path, self._read_link).end

    def has_file(self, path: Path) -> bool:
        entry = self._entry(self.resolve(path))
        return entry is not None and entry.kind == "file"

    def files_in(self, folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
        """Empty if there was no such folder."""
        names = [name for name in self._listing(self.resolve(folder)) if name.lower().endswith(suffixes)]
        return [folder / name for name in names if self.has_file(folder / name)]

    def _replace_pointer(self, path: Path, git: Git, target: Path) -> None:
        problem = f"Git LFS could not give {self._name_of(path)} at {self.name}"
        if git.ask("lfs", "version") is None:
            raise OrtperfError(f"{problem}, since it is not installed. Install git-lfs.")
        pointer = target.replace(target.with_name(f"{target.name}.pointer"))
        try:
            git.save(*_LFS_SETTINGS, "lfs", "smudge", "--", self._name_of(path), target=target, given=pointer)
        except OrtperfError as error:
            raise OrtperfError(f"{problem}. {error}") from None
        pointer.unlink()
        if _is_pointer(target):
            raise OrtperfError(f"{problem}: it gave the pointer back. See 'git lfs logs last'.")

    def extract(self, path: Path, target: Path) -> None:
        """Writes the content of a file that the revision has."""
        real = self.resolve(path)
        entry = self._listing(real.parent)[real.name]
        git = entry.checkout.git
        with writing_scratch(str(target)):
            target.parent.mkdir(parents=True, exist_ok=True)
            git.save("cat-file", "blob", entry.object_id, target=target)
            if _is_pointer(target):
                self._replace_pointer(real, git, target)

    def ignored(self, path: Path, scratch: Path) -> bool:
        """Whether the revision's rules ignored a path in the repository. They are extracted to the folder `scratch`."""
        real = self.resolve(path)
        name = real.relative_to(self.root)
        for folder in name.parents:
            rules = folder / ".gitignore"
            if self.has_file(self.root / rules):
                self.extract(self.root / rules, scratch / rules)
        git_folder = self.checkout.git.read("rev-parse", "--absolute-git-dir").removesuffix("\n")
        query = "check-ignore", "--quiet", "--no-index", "--", f"./{name.as_posix()}"
        return Git(scratch).ask(f"--git-dir={git_folder}", "--work-tree=.", *query) is not None

    def path_before_renames(self, path: Path) -> Path | None:
        """Where a file or submodule of the working tree was, as far as git's records of renames tell."""
        if self._entry(path):
            return path
        if not path.is_relative_to(self.root):
            return None
        holder = self.checkout.holder_of(path)
        old_root = self.path_before_renames(holder.root)
        if old_root is None or not self._listing(old_root):
            return None
        name = path.relative_to(holder.root)
        names = [name]
        old_holder = self._entry(old_root)
        if old_holder and (holder is self.checkout or old_holder.kind == "submodule"):  # A plain folder has no commit.
            names += holder.names_at(old_holder.object_id, name)
        return next((old_root / name for name in names if self._entry(old_root / name)), None)

    def deleted_files(self, suffixes: tuple[str, ...]) -> list[Path]:
        """Its files that the working tree lacks, and that git does not see as renamed."""
        return [path for path in self.checkout.deleted_since(self._commit) if path.name.lower().endswith(suffixes)]
