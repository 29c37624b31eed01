"""Finding the model that a benchmark had at a git revision, in real repositories."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
import zoo

from ortperf.errors import ModelError, OrtperfError, UsageError
from ortperf.model.git.command import git_environment
from ortperf.studies.check.old_versions import OldVersion, OldVersions
from ortperf.studies.check.suite import read_suite

# Only a model with external data has to be a real one. These share nothing, so git sees no rename between them.
OLD = "old weights\n" * 20
NEW = "something else\n" * 20
OTHER = "a third model\n" * 20
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin"}
IS_NEW = OldVersion("new", reason="is new since main")
NOT_TRACKED = "is not tracked by git, so it cannot be told whether it is new since main"
SETTINGS = ("user.name=Test", "user.email=test@example.com", "protocol.file.allow=always", "maintenance.auto=false")


def suite(*models: str, **named: str) -> str:
    entries = [f'model = "{model}"' for model in models]
    entries += [f'name = "{name}"\nmodel = "{model}"' for name, model in named.items()]
    return "".join(f"[[benchmark]]\n{entry}\n" for entry in entries)


class Repository:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder.parent / "scratch"

    @classmethod
    def create(cls, folder: Path) -> "Repository":
        folder.mkdir()
        repository = cls(folder)
        repository.git("init", "--template=", "-b", "main")
        return repository

    def git(self, *words: str | Path) -> str:
        settings = [word for setting in SETTINGS for word in ("-c", setting)]
        command = ["git", "-C", self.folder, *settings, *words]
        return subprocess.run(command, check=True, capture_output=True, text=True, env=git_environment()).stdout.strip()

    def write(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def link(self, name: str, target: str | Path) -> None:
        (self.folder / name).unlink(missing_ok=True)
        (self.folder / name).symlink_to(target)

    def commit(self, files: dict[str, str] | None = None) -> None:
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "-m", "Change")

    def start(self, files: dict[str, str]) -> None:
        """Commits on main, and leaves it."""
        self.commit(files)
        self.git("switch", "-c", "work")

    def old_versions(self, name: str = "ortperf.toml") -> OldVersions:
        return OldVersions(self.folder / name, "main", read_suite(self.folder / name), self.scratch)

    def versions(self, name: str = "ortperf.toml") -> list[OldVersion]:
        old_versions = self.old_versions(name)
        return [old_versions.of(benchmark) for benchmark in read_suite(self.folder / name)]

    def contents(self, name: str = "ortperf.toml") -> list[str]:
        """For each benchmark, the text of its old model, or else its state."""
        return [Path(old.source).read_text() if old.state == "found" else old.state for old in self.versions(name)]


@pytest.fixture
def repository(tmp_path: Path) -> Repository:
    return Repository.create(tmp_path / "repository")


def unknown(reason: str) -> OldVersion:
    return OldVersion("unknown", reason=reason)


def names_in(folder: Path) -> list[str]:
    return sorted(file.name for file in folder.iterdir())


def test_each_model_is_found_new_or_unknown_and_nothing_is_changed(repository, tmp_path):
    kept = "changed.onnx", "same.onnx", "built.onnx", "../outside.onnx", "hf://a/b/hub.onnx"
    repository.start({"ortperf.toml": suite(*kept), "changed.onnx": OLD, "same.onnx": OTHER, ".gitignore": "built*"})
    repository.write(dict.fromkeys(["changed.onnx", "built.onnx", "../outside.onnx", "staged.onnx", "loose.onnx"], NEW))
    repository.write({"ortperf.toml": suite(*kept, "staged.onnx", "loose.onnx")})
    repository.git("add", "staged.onnx")
    status = repository.git("status", "--porcelain")
    index = (repository.folder / ".git/index").read_bytes()
    changed, same, *others = repository.versions()
    assert [Path(old.source).read_text() for old in (changed, same)] == [OLD, OTHER]
    assert others == [
        unknown("is ignored by git"),
        unknown("lies outside the repository"),
        unknown("is on the Hub, so git cannot tell what it was at main"),
        IS_NEW,
        unknown(NOT_TRACKED),
    ]
    assert (repository.folder / ".git/index").read_bytes() == index
    assert repository.git("status", "--porcelain") == status


def test_paths_may_be_relative_or_pass_a_link_to_the_repository(repository, tmp_path, monkeypatch):
    repository.start({"bench/ortperf.toml": suite(a="../a.onnx"), "a.onnx": OLD})
    repository.commit({"bench/ortperf.toml": suite(a="../b.onnx"), "b.onnx": NEW})
    (tmp_path / "shortcut").symlink_to(repository.folder)
    monkeypatch.chdir(tmp_path)
    assert Repository(Path("shortcut")).contents("bench/ortperf.toml") == [OLD]


def test_another_name_on_the_hub_is_the_old_version(repository):
    repository.start({"ortperf.toml": suite(a="hf://a/b/one.onnx")})
    repository.write({"ortperf.toml": suite(a="hf://a/b/two.onnx")})
    assert repository.versions() == [OldVersion("found", "hf://a/b/one.onnx")]


def test_a_model_that_git_did_not_hold_before_is_not_new(repository):
    repository.start({"ortperf.toml": suite("m/a.onnx", "late.onnx", b="m/b.onnx"), "m/.gitignore": "*.onnx"})
    models = dict.fromkeys(["m/a.onnx", "late.onnx", "c.onnx"], NEW)
    repository.commit({"ortperf.toml": suite("m/a.onnx", "late.onnx", b="c.onnx"), "m/.gitignore": ""} | models)
    assert repository.versions() == [
        unknown("was ignored by git at main"),
        IS_NEW,
        unknown("used b.onnx at main, which git does not have"),
    ]


@pytest.mark.parametrize("old_suite", [{}, {"ortperf.toml": "[[benchmark"}])
def test_the_old_suite_may_be_absent_or_invalid(repository, old_suite):
    repository.start({"a.onnx": OLD} | old_suite)
    repository.commit({"ortperf.toml": suite("a.onnx", "b.onnx"), "a.onnx": NEW, "b.onnx": OTHER})
    assert repository.contents() == [OLD, "new"]


def test_the_old_suite_is_read_without_the_files_that_it_names(repository):
    keys = 'inputs = "rows.csv"\ncustom_ops = ["ops.so"]\nthen = ["next.onnx"]\n'
    files = {"rows.csv": "1\n", "ops.so": "", "next.onnx": OTHER, "small.onnx": OLD, "large.onnx": NEW}
    repository.start({"ortperf.toml": suite(a="small.onnx") + keys} | files)
    repository.write({"ortperf.toml": suite(a="large.onnx") + keys})
    assert repository.contents() == [OLD]


def test_links_are_followed_as_they_were(repository):
    repository.write({"v1/a.onnx": OLD, "v2/a.onnx": NEW})
    repository.link("file.onnx", "folder/a.onnx")
    repository.link("folder", "v1")
    repository.link("direct.onnx", "v2/../v1/a.onnx")
    repository.start({"ortperf.toml": suite("file.onnx", "folder/a.onnx", "direct.onnx", "folder")})
    repository.link("folder", "v2")
    repository.link("direct.onnx", "v2/a.onnx")
    *files, folder = repository.versions()
    assert [Path(old.source).read_text() for old in files] == [OLD] * 3
    assert Path(folder.source, "a.onnx").read_text() == OLD


def test_a_link_that_git_cannot_vouch_for_is_unknown(repository, tmp_path):
    repository.write({"../store.onnx": OLD, "a.onnx": NEW, ".gitignore": "ignored.onnx"})
    repository.link("ignored.onnx", "a.onnx")
    repository.link("out.onnx", tmp_path / "store.onnx")
    repository.link("back.onnx", "../store.onnx")
    repository.link("loop.onnx", "loop.onnx")
    repository.start({"ortperf.toml": suite("ignored.onnx", "out.onnx", "back.onnx", "loop.onnx")})
    repository.link("back.onnx", "a.onnx")
    *versions, loop = repository.versions()
    reasons = ["is ignored by git", "lies outside the repository", "lay outside the repository at main"]
    assert versions == [unknown(reason) for reason in reasons]
    assert loop.state != "found"


def test_the_old_suite_comes_before_the_same_path(repository):
    repository.start({"ortperf.toml": suite(a="small.onnx"), "small.onnx": OLD, "large.onnx": NEW})
    repository.write({"ortperf.toml": suite(a="large.onnx")})
    assert repository.contents() == [OLD]


def test_renames_are_followed_through_the_history_and_the_index(repository):
    repository.start({"ortperf.toml": suite("a.onnx", "x.onnx"), "a.onnx": OLD, "x.onnx": OTHER})
    repository.git("mv", "a.onnx", "b.onnx")
    repository.commit()
    repository.commit({"b.onnx": NEW})
    repository.git("mv", "b.onnx", "c.onnx")
    repository.git("mv", "x.onnx", "y.onnx")
    repository.write({"ortperf.toml": suite("c.onnx", "y.onnx", "z.onnx"), "y.onnx": NEW, "z.onnx": "z"})
    repository.git("add", "z.onnx")
    assert repository.contents() == [OLD, OTHER, "new"]
    further = repository.old_versions().of_file(str(repository.folder / "c.onnx"))
    assert Path(further.source).read_text() == OLD


def test_a_lone_benchmark_that_vanished_is_paired_with_a_lone_one_that_appeared(repository):
    repository.start({"ortperf.toml": suite("a.onnx", before="x.onnx"), "a.onnx": OLD, "x.onnx": OTHER})
    repository.git("mv", "a.onnx", "b.onnx")
    repository.commit({"ortperf.toml": suite("b.onnx", after="x.onnx"), "b.onnx": NEW})
    assert repository.contents() == [OLD, OTHER]
    further = repository.old_versions().of_file(str(repository.folder / "b.onnx"))
    assert further == unknown("may be new since main, or may replace a.onnx, which was deleted")
    repository.commit({"ortperf.toml": suite("b.onnx", "c.onnx", after="x.onnx"), "c.onnx": "c"})
    assert repository.contents() == ["unknown", "unknown", OTHER]


@pytest.mark.parametrize("new_suite", [suite(a="one.onnx"), "# Much was added.\n" * 20 + suite(a="two.onnx")])
def test_the_suite_may_have_moved_with_its_folder(repository, new_suite):
    repository.start({"bench/ortperf.toml": suite(a="one.onnx"), "bench/one.onnx": OLD})
    repository.git("mv", "bench", "speed")
    repository.commit({"speed/ortperf.toml": new_suite, "speed/one.onnx": NEW, "speed/two.onnx": NEW})
    assert repository.contents("speed/ortperf.toml") == [OLD]


def test_generate_brings_partners_and_configuration_from_a_folder_that_moved(repository):
    models = {"t5/onnx/encoder_model.onnx": OLD, "t5/onnx/decoder_model.onnx": OTHER}
    repository.start(models | {"t5/config.json": "old", ".gitignore": "tokenizer.json"})
    repository.git("mv", "t5", "t6")
    entries = [suite(model) + 'command = "generate"\n' for model in ("t6", "t6/onnx/decoder_model.onnx")]
    repository.write({"ortperf.toml": "".join(entries), "t6/config.json": "new", "t6/tokenizer.json": "ignored"})
    folder, file = repository.versions()
    for copy in Path(folder.source), Path(file.source).parent:
        assert names_in(copy) == ["decoder_model.onnx", "encoder_model.onnx"]
        assert [(copy.parent / name).read_text() for name in ("config.json", "tokenizer.json")] == ["old", "ignored"]


def test_another_model_in_the_folder_does_not_stand_in_for_an_ignored_one(repository):
    files = {"m/small.onnx": OLD, "m/model.onnx": NEW, ".gitignore": "model.onnx"}
    repository.start({"ortperf.toml": suite("m")} | files)
    assert repository.versions() == [unknown("needs model.onnx, which is not tracked by git")]


def test_external_data_comes_along_unless_git_lacks_it(repository):
    for name in "held", "ignored", "lost":
        zoo.save(zoo.chain(1), repository.folder / name / f"{name}.onnx", **EXTERNAL)
    weights = (repository.folder / "held/weights.bin").read_bytes()
    (repository.folder / "lost/weights.bin").unlink()
    models = suite("held/held.onnx", "ignored/ignored.onnx", "lost/lost.onnx")
    repository.start({"ortperf.toml": models, "ignored/.gitignore": "*.bin"})
    repository.write({"held/weights.bin": NEW})
    held, ignored, lost = repository.versions()
    assert Path(held.source).with_name("weights.bin").read_bytes() == weights
    assert ignored == unknown("keeps its weights in weights.bin, which git does not have at main")
    assert names_in(Path(lost.source).parent) == ["lost.onnx"]


def add_submodule(repository: Repository, name: str, files: dict[str, str]) -> Repository:
    submodule = Repository.create(repository.folder / name)
    submodule.commit(files)
    repository.git("submodule", "add", f"./{name}", name)
    return submodule


def test_a_model_may_be_in_a_nested_submodule(repository):
    outer = add_submodule(repository, "outer", {"a.onnx": OLD})
    inner = add_submodule(outer, "inner", {"b.onnx": OLD, "c.onnx": OTHER})
    outer.commit()
    repository.start({"ortperf.toml": suite("outer/a.onnx", "outer/inner/b.onnx")})
    outer.write({"a.onnx": NEW})
    inner.git("mv", "c.onnx", "moved.onnx")
    inner.commit({"b.onnx": NEW, "added.onnx": "added"})
    inner.write({"loose.onnx": NEW})
    in_inner = [f"outer/inner/{name}.onnx" for name in ("b", "moved", "added", "loose")]
    repository.write({"ortperf.toml": suite("outer/a.onnx", *in_inner)})
    assert repository.contents() == [OLD, OLD, OTHER, "new", "unknown"]


def test_a_submodule_may_move_but_must_have_its_old_commit(repository):
    add_submodule(repository, "models", {"a.onnx": OLD})
    repository.start({"ortperf.toml": suite("models/a.onnx")})
    repository.git("mv", "models", "moved")
    repository.write({"ortperf.toml": suite("moved/a.onnx"), "moved/a.onnx": NEW})
    assert repository.contents() == [OLD]
    repository.git("mv", "moved", "models")
    repository.write({"ortperf.toml": suite("models/a.onnx")})
    shutil.rmtree(repository.folder / "models")
    assert repository.versions() == [unknown("lies in the submodule models, which is not checked out")]
    Repository.create(repository.folder / "models").commit({"a.onnx": NEW})
    assert repository.versions() == [unknown("lies in the submodule models, whose commit at main has not been fetched")]


@pytest.mark.parametrize("left_out", ["blob:none", "tree:0"])
def test_a_partial_clone_without_its_remote_gives_the_reason(repository, tmp_path, left_out, monkeypatch):
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)
    repository.start({"ortperf.toml": suite("m/a.onnx"), "m/a.onnx": OLD})
    repository.commit({"m/a.onnx": NEW})
    repository.git("config", "uploadpack.allowFilter", "true")
    repository.git("clone", f"--filter={left_out}", repository.folder.as_uri(), tmp_path / "clone")
    clone = Repository(tmp_path / "clone")
    clone.git("update-ref", "refs/heads/main", "origin/main")
    repository.folder.rename(tmp_path / "away")
    with pytest.raises(OrtperfError, match="does not appear to be a git repository") as raised:
        clone.versions()
    assert not issubclass(raised.type, ModelError)
    (tmp_path / "away").rename(repository.folder)
    assert clone.contents() == [OLD]


@pytest.mark.parametrize("more", [{}, {"GIT_WORK_TREE": ".", "GIT_LITERAL_PATHSPECS": "1"}])
def test_the_variables_of_a_hook_do_not_mislead(repository, tmp_path, monkeypatch, more):
    repository.start({"bench/ortperf.toml": suite("a.onnx", "b.onnx"), "bench/a.onnx": OLD, "a.onnx": OTHER})
    repository.git("worktree", "add", tmp_path / "linked")
    linked = Repository(tmp_path / "linked")
    linked.write({"bench/a.onnx": NEW, "bench/b.onnx": NEW})
    git_folder = linked.git("rev-parse", "--absolute-git-dir")
    monkeypatch.chdir(linked.folder)
    for name, value in ({"GIT_DIR": git_folder, "GIT_INDEX_FILE": f"{git_folder}/index"} | more).items():
        monkeypatch.setenv(name, value)
    assert linked.contents("bench/ortperf.toml") == [OLD, "unknown"]


def test_no_repository_and_no_revision_are_usage_errors(repository, tmp_path):
    repository.start({"ortperf.toml": suite("a.onnx")})
    with pytest.raises(UsageError, match="is in none"):
        OldVersions(tmp_path / "ortperf.toml", "main", [], tmp_path)
    with pytest.raises(UsageError, match="no revision '--output=x'"):
        OldVersions(repository.folder / "ortperf.toml", "--output=x", [], tmp_path)


def test_a_checkout_of_another_user_gives_the_reason_of_git(repository, monkeypatch):
    repository.start({"ortperf.toml": suite("a.onnx")})
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)  # Either may declare every folder safe.
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    with pytest.raises(OrtperfError, match=r"safe\.directory") as raised:
        repository.versions()
    assert not issubclass(raised.type, ModelError)


def test_a_copy_that_does_not_fit_blames_the_temporary_folder(repository):
    room_bytes = 2**20
    repository.start({"ortperf.toml": suite("a.onnx"), "a.onnx": "x" * 2 * room_bytes})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, limits[1]))
    try:
        with pytest.raises(OrtperfError, match=r"a\.onnx cannot be written: File too large.*TMPDIR") as raised:
            repository.versions()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not issubclass(raised.type, ModelError)


def test_a_pointer_without_git_lfs_says_to_install_it(repository, tmp_path, monkeypatch):
    repository.start({"ortperf.toml": suite("a.onnx"), "a.onnx": "version https://git-lfs.github.com/spec/v1\n"})
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("GIT_EXEC_PATH", str(tmp_path / "bin"))
    with pytest.raises(OrtperfError, match=r"could not give a\.onnx at main, since it is not installed"):
        repository.versions()


@pytest.mark.slow
def test_git_lfs_gives_the_file_even_if_told_to_skip_it(ci_tools, repository, tmp_path, monkeypatch):
    repository.git("lfs", "install", "--local")
    repository.git("lfs", "track", "*.onnx")
    repository.start({"ortperf.toml": suite("a.onnx"), "a.onnx": OLD})
    repository.commit({"a.onnx": NEW})
    repository.git("clone", "--template=", repository.folder.as_uri(), tmp_path / "clone")
    clone = Repository(tmp_path / "clone")
    clone.git("branch", "main", "origin/main")
    clone.git("config", "lfs.fetchexclude", "*.onnx")
    shutil.rmtree(clone.folder / ".git/hooks", ignore_errors=True)
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    assert clone.contents() == [OLD]
    assert not (clone.folder / ".git/hooks").exists()
    for holder in repository, clone:
        shutil.rmtree(holder.folder / ".git/lfs/objects")
    with pytest.raises(OrtperfError, match=r"Git LFS could not give a\.onnx at main.*missing") as raised:
        clone.versions()
    assert not issubclass(raised.type, ModelError)
