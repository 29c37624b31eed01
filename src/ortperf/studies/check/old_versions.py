"""Finds the model that each benchmark of a suite had at a git revision, or says why it cannot be found."""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from ortperf.errors import OrtperfError, writing_scratch
from ortperf.model import hub
from ortperf.model.git.checkout import Tracking, follow_links
from ortperf.model.git.revision import NotInGit, Revision
from ortperf.studies.catalog import GENERATE
from ortperf.studies.check.old_copy import MODEL_SUFFIXES, OldCopy, files_in_use, has_model
from ortperf.studies.check.suite import Benchmark, read_suite

_SUITE_SUFFIXES = (".toml",)


class OldVersion(NamedTuple):
    state: Literal["found", "new", "unknown"]
    source: str = ""  # If found: the path of the extracted file or folder, or an hf:// name.
    reason: str = ""  # Otherwise: a phrase that follows the benchmark's name.


def _is_on_hub(source: str) -> bool:
    return source.startswith(hub.SCHEME)


def _absolute(source: str) -> str:
    return source if _is_on_hub(source) else os.path.abspath(source)


class _Model(NamedTuple):
    """A model as it is now."""

    source: str  # An absolute path, or an hf:// name.
    with_partners: bool

    @classmethod
    def of(cls, benchmark: Benchmark) -> "_Model":
        return cls(_absolute(benchmark.model), benchmark.declaration is GENERATE)

    def files(self) -> list[Path]:
        """The model files on disk that it loads."""
        return [] if _is_on_hub(self.source) else files_in_use(Path(self.source), self.with_partners)


class OldVersions:
    """The models of a suite at the revision `against`. Copies go under `scratch`, and the working tree is only read.

    When git or the disk fails, OrtperfError is raised. That is never taken to mean that a model is new.
    """

    def __init__(self, suite: Path, against: str, benchmarks: Sequence[Benchmark], scratch: Path) -> None:
        self._suite = Path(os.path.abspath(suite))
        self._revision = Revision(self._suite.parent, against)
        self._against = against
        self._benchmarks = benchmarks
        self._scratch = scratch

    def of(self, benchmark: Benchmark) -> OldVersion:
        """The old version of the benchmark's model. For `generate`, its partner models come too."""
        model = _Model.of(benchmark)
        return self._version(model, lambda: self._source_for_benchmark(benchmark.name, model))

    def of_file(self, model: str) -> OldVersion:
        """The old version of a further model, such as one of `then`."""
        further = _Model(_absolute(model), with_partners=False)
        return self._version(further, lambda: self._source_without_suite(further))

    def _version(self, model: _Model, find_source: Callable[[], str | None]) -> OldVersion:
        try:
            source = find_source()
            if source is None:
                return OldVersion("new", reason=f"is new since {self._against}")
            if _is_on_hub(source):
                return OldVersion("found", source)
            copy = OldCopy(self._revision, Path(source), model.files(), model.with_partners)
            return OldVersion("found", str(copy.write(self._new_folder())))
        except NotInGit as gap:
            return OldVersion("unknown", reason=str(gap))

    def _new_folder(self) -> Path:
        with writing_scratch(str(self._scratch)):
            self._scratch.mkdir(parents=True, exist_ok=True)
            return Path(tempfile.mkdtemp(prefix="old-", dir=self._scratch)).absolute()

    # The suite at the revision.

    def _read_old_suite(self, path: Path) -> dict[str, str] | None:
        """None if the revision has no valid suite there."""
        try:
            if not self._revision.has_file(path):
                return None
        except NotInGit:
            return None
        # The copy lies as deep as the file did, so that a path with '..' can be mapped back.
        mirror = self._new_folder()
        copy = mirror / path.relative_to(path.anchor)
        self._revision.extract(path, copy)
        try:
            benchmarks = read_suite(copy)
        except OrtperfError:
            return None

        def in_repository(model: str) -> str:
            is_relative = Path(model).is_relative_to(mirror)
            return str(path.anchor / Path(model).relative_to(mirror)) if is_relative else model

        return {benchmark.name: in_repository(benchmark.model) for benchmark in benchmarks}

    @cached_property
    def _old_suite(self) -> dict[str, str] | None:
        """The model of each benchmark, by the benchmark's name."""
        if old_suite := self._read_old_suite(self._suite):
            return old_suite
        renamed = self._revision.path_before_renames(follow_links(self._suite).end)
        if renamed and (old_suite := self._read_old_suite(renamed)):
            return old_suite
        # A suite is short, so git sees no rename if it was edited as it was moved.
        deleted = [self._read_old_suite(path) for path in self._revision.deleted_files(_SUITE_SUFFIXES)]
        suites = [suite for suite in deleted if suite]
        return suites[0] if len(suites) == 1 else None

    # Where a model was. Each of these gives a source that exists, or None, or raises NotInGit.

    def _source_for_benchmark(self, name: str, model: _Model) -> str | None:
        if self._old_suite is None:
            return self._source_without_suite(model)
        if name in self._old_suite:
            return self._source_in_old_suite(self._old_suite[name], model)
        return self._source_by_path(model) or self._source_of_vanished_benchmark(self._old_suite, model)

    def _source_without_suite(self, model: _Model) -> str | None:
        if source := self._source_by_path(model):
            return source
        self._require_tracked(model)
        if deleted := self._revision.deleted_files(MODEL_SUFFIXES):
            raise NotInGit(f"may be new since {self._against}, or may replace {deleted[0].name}, which was deleted")
        return None

    def _source_in_old_suite(self, old: str, model: _Model) -> str | None:
        is_same = old == model.source
        if _is_on_hub(old) and not is_same:
            return old
        if not _is_on_hub(old) and has_model(self._revision, Path(old)):
            return old
        self._require_tracked(model)
        if not is_same:
            raise NotInGit(f"used {Path(old).name} at {self._against}, which git does not have")
        if source := self._source_by_path(model):
            return source
        if self._revision.ignored(Path(old), self._new_folder()):
            raise NotInGit(f"was ignored by git at {self._against}")
        return None

    def _source_by_path(self, model: _Model) -> str | None:
        """The same path, or else the one from which git saw it renamed."""
        if _is_on_hub(model.source):
            return None
        path = Path(model.source)
        if has_model(self._revision, path):
            return model.source
        if self._tracking_of(model) != "tracked":
            return None
        if not self._revision.resolve(path).is_relative_to(self._revision.root):
            raise NotInGit(f"lay outside the repository at {self._against}")
        return self._source_before_renames(model)

    def _file_before_renames(self, file: Path) -> Path | None:
        """If the file is a link, its own history comes before that of its target."""
        link = follow_links(file.parent).end / file.name
        for path in dict.fromkeys([link, follow_links(file).end]):
            old = self._revision.path_before_renames(path)
            if old and self._revision.has_file(old):
                return old
        return None

    def _source_before_renames(self, model: _Model) -> str | None:
        path = Path(model.source)
        files = model.files() if os.path.isdir(path) else [path]
        old_files = [old for file in files if (old := self._file_before_renames(file))]
        if not old_files:
            return None
        if len(files) == 1:
            return str(old_files[0])
        if len({file.parent for file in old_files}) > 1:
            raise NotInGit(f"has models that were in several folders at {self._against}")
        return str(old_files[0].parent)

    def _source_of_vanished_benchmark(self, old_suite: dict[str, str], model: _Model) -> str | None:
        """If one benchmark left the suite and one joined it, they are taken for the same."""
        vanished, appeared = self._unmatched_models(old_suite)
        if len(vanished) == 1 and appeared == {model.source}:
            return self._source_in_old_suite(vanished.pop(), model)
        self._require_tracked(model)
        if model.source in old_suite.values():
            return self._source_in_old_suite(model.source, model)
        if vanished:
            raise NotInGit(f"may be new since {self._against}, or may be one of the benchmarks that were renamed")
        return None

    def _unmatched_models(self, old_suite: dict[str, str]) -> tuple[set[str], set[str]]:
        """The old suite's models and the present suite's that neither a name nor a path connects to the other.

        If no benchmark left the suite there is nothing to pair, and both are empty.
        """
        names = {benchmark.name for benchmark in self._benchmarks}
        vanished = {source for name, source in old_suite.items() if name not in names}
        if not vanished:
            return set(), set()
        joined = {_Model.of(benchmark) for benchmark in self._benchmarks if benchmark.name not in old_suite}
        matched = set()
        appeared = set()
        for model in joined:
            source = model.source if model.source in old_suite.values() else self._known_source(model)
            if source is None:
                appeared.add(model.source)
            else:
                matched.add(source)
        return vanished - matched, appeared

    def _known_source(self, model: _Model) -> str | None:
        """What cannot be told of one benchmark must not be reported for another."""
        try:
            return self._source_by_path(model)
        except NotInGit:
            return None

    # Whether git can vouch that a model is new.

    def _tracking_of(self, model: _Model) -> Tracking:
        for file in model.files() or [Path(model.source)]:
            tracking = self._revision.checkout.tracking_of(file)
            if tracking != "tracked":
                return tracking
        return "tracked"

    def _require_tracked(self, model: _Model) -> None:
        if _is_on_hub(model.source):
            raise NotInGit(f"is on the Hub, so git cannot tell what it was at {self._against}")
        reasons: dict[Tracking, str] = {
            "outside": "lies outside the repository",
            "ignored": "is ignored by git",
            "untracked": f"is not tracked by git, so it cannot be told whether it is new since {self._against}",
        }
        tracking = self._tracking_of(model)
        if tracking != "tracked":
            raise NotInGit(reasons[tracking])
