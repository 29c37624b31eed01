"""The script of the GitHub action, on real clones. A stub stands in for ortperf, and records its arguments."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
STUB = """#!/usr/bin/env bash
printf '%s\\n' "$@" >"$STUB_ARGUMENTS"
while [ $# -gt 0 ]; do
  if [ "$1" = --json ] && [ -n "$STUB_RESULT" ]; then echo "$STUB_RESULT" >"$2"; fi
  if [ "$1" = --markdown ] && [ -n "$STUB_RESULT" ]; then echo "The report" >"$2"; fi
  shift
done
exit "$STUB_CODE"
"""


class Step(NamedTuple):
    code: int
    log: str
    outputs: dict[str, str]
    summary: str
    arguments: list[str]

    @property
    def against(self) -> str:
        return self.arguments[self.arguments.index("--against") + 1]


def git(folder: Path, *words: str | Path) -> str:
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    done = subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(folder: Path, subject: str) -> None:
    git(folder, "commit", "--allow-empty", "-m", subject)


def subject_of(folder: Path, revision: str) -> str:
    return git(folder, "log", "-1", "--format=%s", revision)


def result_with(outcome: str | None) -> str:
    return json.dumps({"summary": {"outcome": outcome}})


@pytest.fixture(scope="module")
def origin(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A pull request, whose base has moved on since the event was made."""
    folder = tmp_path_factory.mktemp("origin")
    git(folder, "init", "-b", "main")
    commit(folder, "first")
    commit(folder, "old base")
    git(folder, "tag", "--annotate", "-m", "A release", "v1")
    git(folder, "switch", "-c", "request")
    commit(folder, "request")
    git(folder, "switch", "main")
    commit(folder, "new base")
    git(folder, "switch", "-c", "merged")
    git(folder, "merge", "--no-ff", "-m", "merge", "request")
    return folder


def clone(origin: Path, folder: Path, branch: str, *options: str) -> Path:
    git(folder, "clone", "--no-tags", "--branch", branch, *options, origin.as_uri(), "clone")
    return folder / "clone"


def run_action(checkout: Path, **variables: str) -> Step:
    files = checkout.parent
    stub = files / "bin" / "ortperf"
    stub.parent.mkdir()
    stub.write_text(STUB)
    stub.chmod(0o755)
    written = {name: files / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "STUB_ARGUMENTS")}
    for file in written.values():
        file.touch()
    defaults = {
        "SUITE": "",
        "AGAINST": "",
        "FAIL_IF_UNDECIDED": "false",
        "REPORT": "ortperf.md",
        "STUB_CODE": "0",
        "STUB_RESULT": result_with("pass"),
        "PATH": os.pathsep.join([str(stub.parent), str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    environment = os.environ | defaults | {name: str(file) for name, file in written.items()} | variables
    command = ["bash", str(ROOT / ".github/check.sh")]
    done = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
    outputs, summary, arguments = (file.read_text() for file in written.values())
    by_name = dict(line.split("=", 1) for line in outputs.splitlines())
    return Step(done.returncode, done.stdout + done.stderr, by_name, summary, arguments.splitlines())


def pull_request(origin: Path) -> dict[str, str]:
    base = git(origin, "rev-parse", "main~1")
    return {"AGAINST": base, "PULL_REQUEST_BASE": base, "PULL_REQUEST_HEAD": git(origin, "rev-parse", "request")}


@pytest.mark.parametrize(("branch", "base"), [("merged", "new base"), ("request", "old base")])
def test_the_base_is_the_first_parent_if_the_merge_is_checked_out(origin, tmp_path, branch, base):
    checkout = clone(origin, tmp_path, branch, "--depth=1")
    step = run_action(checkout, **pull_request(origin))
    assert (step.code, subject_of(checkout, step.against)) == (0, base)
    assert git(checkout, "rev-parse", "--is-shallow-repository") == "true"


def test_another_merge_is_not_taken_for_that_of_the_request(origin, tmp_path):
    checkout = clone(origin, tmp_path, "merged", "--depth=1")
    step = run_action(checkout, **pull_request(origin) | {"PULL_REQUEST_HEAD": git(origin, "rev-parse", "merged")})
    assert subject_of(checkout, step.against) == "old base"


@pytest.mark.parametrize(
    ("against", "subject"),
    [
        ("main", "new base"),
        ("origin/main", "new base"),
        ("HEAD~1", "new base"),
        ("origin/main~2", "first"),
        ("v1", "old base"),
    ],
)
def test_a_named_revision_is_reached_from_depth_one(origin, tmp_path, against, subject):
    checkout = clone(origin, tmp_path, "merged", "--depth=1")
    step = run_action(checkout, **pull_request(origin) | {"AGAINST": against})
    assert (step.code, subject_of(checkout, step.against)) == (0, subject)


@pytest.mark.parametrize("options", [(), ("--depth=3",)])
def test_a_clone_keeps_the_history_that_it_has(origin, tmp_path, options):
    checkout = clone(origin, tmp_path, "merged", *options)
    before = git(checkout, "rev-list", "--parents", "HEAD")
    step = run_action(checkout, AGAINST="main")
    assert subject_of(checkout, step.against) == "new base"
    assert git(checkout, "rev-list", "--parents", "HEAD") == before
    assert (checkout / ".git/shallow").exists() == bool(options)


def test_a_revision_that_origin_lacks_is_an_error(origin, tmp_path):
    step = run_action(clone(origin, tmp_path, "merged", "--depth=1"), AGAINST="mian")
    assert (step.code, step.outputs, step.arguments) == (1, {"outcome": "error"}, [])
    assert "::error::The revision 'mian' cannot be fetched" in step.log


@pytest.fixture
def checkout(tmp_path: Path) -> Path:
    git(tmp_path, "init", "checkout")
    commit(tmp_path / "checkout", "first")
    return tmp_path / "checkout"


@pytest.mark.parametrize(
    ("outcome", "exit_code", "strict", "step_code"),
    [
        ("pass", 0, "false", 0),
        (None, 0, "false", 0),
        ("fail", 3, "false", 3),
        ("undecided", 5, "false", 0),
        ("undecided", 5, "true", 5),
        ("undecided", 1, "false", 1),
        ("incomplete", 5, "false", 5),
    ],
)
def test_only_an_undecided_outcome_becomes_a_warning(checkout, outcome, exit_code, strict, step_code):
    stub = {"STUB_RESULT": result_with(outcome), "STUB_CODE": str(exit_code)}
    step = run_action(checkout, FAIL_IF_UNDECIDED=strict, SUITE="my suite.toml", **stub)
    assert (step.code, step.summary) == (step_code, "The report\n")
    assert step.outputs == {"exit-code": str(exit_code), "outcome": outcome or ""}
    assert ("::warning::" in step.log) == (step_code != exit_code)
    assert "max_time" not in step.log
    assert "--against" not in step.arguments
    assert step.arguments[-2:] == ["--", "my suite.toml"]


@pytest.mark.parametrize(("needs_time", "step_code"), [(True, 0), (False, 5)])
def test_what_could_not_be_checked_fails_the_job(checkout, needs_time, step_code):
    summary = {"outcome": "undecided", "checks": [{"outcome": "undecided", "needs_time": needs_time}]}
    stub = {"STUB_RESULT": json.dumps({"summary": summary}), "STUB_CODE": "5"}
    assert run_action(checkout, FAIL_IF_UNDECIDED="false", **stub).code == step_code


def test_without_a_result_the_outcome_is_error_and_a_stale_report_is_not_published(checkout):
    (checkout / "ortperf.md").write_text("All is well.")
    step = run_action(checkout, STUB_RESULT="", STUB_CODE="2")
    assert (step.code, step.outputs, step.summary) == (2, {"exit-code": "2", "outcome": "error"}, "")
    assert not (checkout / "ortperf.md").exists()


@pytest.mark.slow
def test_a_pre_push_hook_is_left_alone(ci_tools, checkout):
    hook = checkout / ".git/hooks/pre-push"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nmake lint\n")
    assert run_action(checkout).code == 0
    assert hook.read_text() == "#!/bin/sh\nmake lint\n"
