"""What git knows of a working tree as it is now: what is tracked, ignored, renamed or deleted. It is only read."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from ortperf.errors import UsageError
from ortperf.model.git.command import Git, lies_in_checkout

SUBMODULE_MODE = "160000"
_MAX_LINKS = 40  # Links can form a loop. Linux gives up after as many.
_RENAMES_ONLY = ("-z", "--name-status", "--find-renames", "--diff-filter=R")

Tracking = Literal["tracked", "untracked", "ignored", "outside"]


class Route(NamedTuple):
    """Where a path leads, and through which symbolic links."""

    end: Path
    links: list[Path]


class _Rename(NamedTuple):
    old: Path
    new: Path


def link_on_disk(path: Path) -> str | None:
    return os.readlink(path) if os.path.islink(path) else None


def follow_links(path: Path, read_link: Callable[[Path], str | None] = link_on_disk) -> Route:
    """Resolves an absolute path. `read_link` gives a link's target, and None for anything else."""
    reached = Path()
    links: list[Path] = []
    remaining = list(path.parts)
    while remaining:
        part = remaining.pop(0)
        step = reached.parent if part == os.pardir else reached / part
        target = read_link(step) if len(links) < _MAX_LINKS else None
        if target is None:
            reached = step
        else:
            links.append(step)
            remaining = [*Path(target).parts, *remaining]
    return Route(reached, links)


def _before(renames: list[_Rename], name: Path) -> Path:
    """Undoes the renames, of which the latest is the first."""
    for rename in renames:
        if name == rename.new:
            name = rename.old
    return name


class Checkout:
    """The working tree of one repository or submodule. Paths are absolute, and names are relative to its root."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.git = Git(root)
        self._renames: dict[str, list[list[_Rename]]] = {}

    @classmethod
    def around(cls, folder: Path) -> "Checkout":
        if not lies_in_checkout(folder):
            raise UsageError(f"--against needs a git repository, and {folder.absolute()} is in none.")
        root = Git(folder.absolute()).read("rev-parse", "--show-toplevel").removesuffix("\n")
        return cls(Path(root).resolve())

    @cached_property
    def _modes(self) -> dict[str, str]:
        """The mode of each name in the index."""
        entries = (line.partition("\t") for line in self.git.fields("ls-files", "-z", "--stage"))
        return {name: details.split()[0] for details, _, name in entries}

    @cached_property
    def _submodule_roots(self) -> list[Path]:
        return [self.root / name for name, mode in self._modes.items() if mode == SUBMODULE_MODE]

    @cached_property
    def submodules(self) -> list["Checkout"]:
        """Those that are checked out."""
        return [Checkout(root) for root in self._submodule_roots if os.path.exists(root / ".git")]

    def holder_of(self, path: Path) -> "Checkout":
        """The innermost submodule that the path lies in, or else this checkout."""
        for submodule in self.submodules:
            if submodule.root in path.parents:
                return submodule.holder_of(path)
        return self

    def _tracking_of_own(self, path: Path) -> Tracking:
        name = path.relative_to(self.root).as_posix()
        if name in self._modes:
            return "tracked"
        if any(root in path.parents for root in self._submodule_roots):
            return "untracked"  # The submodule is not checked out, and git refuses to be asked about its files.
        is_ignored = self.git.ask("check-ignore", "--quiet", "--", f"./{name}") is not None
        return "ignored" if is_ignored else "untracked"

    def tracking_of(self, path: Path) -> Tracking:
        """A file is tracked only if the links that lead to it are too. Another link may have led anywhere before."""
        route = follow_links(path)
        own_links = [link for link in route.links if link.is_relative_to(self.root)]
        for step in (*own_links, route.end):
            if not step.is_relative_to(self.root):
                return "outside"
            tracking = self.holder_of(step)._tracking_of_own(step)
            if tracking != "tracked":
                return tracking
        return "tracked"

    def _read_renames(self, *words: str, given: str = "") -> list[_Rename]:
        fields = self.git.fields(*words, given=given)  # For each rename: its score, the old name and the new one.
        return [_Rename(Path(old), Path(new)) for old, new in zip(fields[1::3], fields[2::3], strict=True)]

    def _renames_in_index(self, commit: str) -> list[_Rename]:
        return self._read_renames("diff-index", "--cached", *_RENAMES_ONLY, commit, "--")

    def _renames_step_by_step(self, commit: str) -> list[_Rename]:
        head = self.git.commit("HEAD")
        if head is None:
            return []
        commits = self.git.read("rev-list", "--topo-order", f"{commit}..{head}", "--")
        committed = self._read_renames("diff-tree", "--stdin", "-r", "--no-commit-id", *_RENAMES_ONLY, given=commits)
        return [*self._renames_in_index(head), *committed]

    def names_at(self, commit: str, name: Path) -> list[Path]:
        """What a file may have been called at the commit, the likeliest first.

        Step by step, git sees a file that was moved and later rewritten. In one step, it needs no history.
        """
        if commit not in self._renames:
            self._renames[commit] = [self._renames_step_by_step(commit), self._renames_in_index(commit)]
        return [_before(renames, name) for renames in self._renames[commit]]

    def deleted_since(self, commit: str) -> list[Path]:
        """The commit's files that the working tree lacks, apart from those that git sees as renamed."""
        names = self.git.fields("diff-index", "-z", "--name-only", "--no-renames", "--diff-filter=D", commit, "--")
        renamed = {rename.old for rename in self._renames_in_index(commit)}
        return [self.root / name for name in names if Path(name) not in renamed]
