"""Suites, earlier revisions from git, and the action that runs them in CI."""

import os
import subprocess
from pathlib import Path

import pytest
import zoo
from driving import BIN, ortperf
from fakes import MS, World
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ortperf as library
from ortperf.studies.check.suite import read_suite

ROOT = Path(__file__).parents[2]
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin"}


def git(folder, *words):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    return subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True, text=True).stdout


def suite(*entries, table="benchmark"):
    return "".join(f"[[{table}]]\nthreads = 1\n{entry}\n" for entry in entries)


def test_a_suite_goes_on_past_a_failure_and_gives_one_table(tmp_path):
    zoo.save(zoo.add("N"), tmp_path / "models" / "add.onnx")
    entries = [
        'model = "gone.onnx"',
        'name = "a|b"\nmodel = "models/add.onnx"\nruns = 20\nDim = { N = 3 }\nbudgets = ["median<1s", "file_size<1B"]',
    ]
    (tmp_path / "pyproject.toml").write_text("[project]\n" + suite(*entries, table="tool.ortperf.benchmark"))
    done = ortperf("check", "--markdown", "-", "--json", "r.json", cwd=tmp_path, code=1)
    assert "Error: gone failed: gone.onnx does not exist." in done.stdout
    assert r"Failed: a\|b misses file_size" in done.stdout
    assert "gone.onnx does not exist" in done.stderr
    summary = library.Result.load(tmp_path / "r.json").summary
    assert [(budget.case, budget.outcome) for budget in summary.budgets] == [(1, "pass"), (1, "fail")]
    assert summary.cases[1].inputs["X"].shape == [3]


def test_the_whole_file_is_checked_before_anything_is_measured(tmp_path):
    entries = [
        'model = "a.onnx"\nbugdets = []',
        'model = "b.onnx"\nbudgets = ["p90<3"]',
        'name = "c"\ncommand = "tune"',
    ]
    (tmp_path / "s.toml").write_text(suite(*entries))
    with pytest.raises(library.UsageError, match=r"(?s)Did you mean 'budgets'.*with a unit.*no command 'tune'"):
        library.check(tmp_path / "s.toml")


@pytest.fixture
def check_load(tmp_path, add, simulate):
    """Checks a load test of a simulated model that takes 10 ms."""
    simulate(World(lambda worker: 10 * MS, process_spread=0.01))

    def check(keys):
        (tmp_path / "s.toml").write_text(suite(f'model = "add.onnx"\ncommand = "load"\n{keys}'))
        return library.check(tmp_path / "s.toml")

    return check


@pytest.mark.parametrize(("limit", "code"), [("5ms", 3), ("80ms", 0)])
def test_an_objective_at_a_given_rate_is_a_limit(check_load, limit, code):
    result = check_load(f'rate = 30\nslo = "p90<{limit}"')
    assert (len(result.summary.budgets), result.exit_code) == (1, code)
    assert result.summary.cases[0].label == "add rate=30"


def test_a_search_is_judged_on_the_rate_that_it_found(check_load):
    result = check_load('slo = "p90<30ms"\nbudgets = ["median<30ms", "throughput>20/s"]')
    assert [case.label for case in result.summary.cases] == ["add", "add back to back"]
    assert ([budget.case for budget in result.summary.budgets], result.exit_code) == ([0, 0], 0)
    assert any("highest rate shown to meet" in note for note in result.summary.notes)


def test_a_search_that_finds_no_rate_fails(check_load):
    with pytest.raises(AssertionError, match=r"add misses median<5.00ms, with"):
        check_load('slo = "p50<5ms"').check()


KEYS = st.sampled_from(["name", "model", "command", "dims", "budgets", "fail_above", "threads", "then", "rate", "vary"])
VALUES = st.sampled_from(
    ['"m.onnx"', '"load"', "3", "-1.5", "true", "[]", '["p90<1s"]', "[[1]]", "{ a = 1 }", '""', "2020-01-01"]
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.dictionaries(KEYS, VALUES, max_size=4), st.sampled_from(["[[benchmark]]", "[benchmark]", "benchmark = 1", ""])
)
def test_any_suite_is_read_or_refused(tmp_path, entry, heading):
    lines = [heading, *(f"{key} = {value}" for key, value in ({"model": '"m.onnx"'} | entry).items())]
    (tmp_path / "s.toml").write_text("\r\n".join(lines), "utf-8-sig")
    try:
        (benchmark,) = read_suite(tmp_path / "s.toml")
    except library.UsageError as error:
        assert "s.toml" in str(error)
    else:
        assert Path(benchmark.model).is_absolute()


@pytest.fixture
def repository(tmp_path):
    """Of its three models, the working tree has one much slower, one as it was, and one that is new."""
    folder = tmp_path / "repository"

    def make(*tracked_by_lfs):
        zoo.save(zoo.chain(4), folder / "models" / "slowed.onnx", **EXTERNAL)
        zoo.save(zoo.add(), folder / "kept.onnx")
        names = "models/slowed.onnx", "kept.onnx", "added.onnx"
        (folder / "ortperf.toml").write_text(
            suite(*(f'model = "{name}"\nruns = 100\nfail_above = "5%"' for name in names))
        )
        git(folder, "init", "-b", "main")
        if tracked_by_lfs:
            git(folder, "lfs", "install", "--local")
            git(folder, "lfs", "track", *tracked_by_lfs)
        git(folder, "add", ".")
        git(folder, "commit", "-m", "First")
        (folder / "models" / "weights.bin").unlink()
        zoo.save(zoo.chain(24), folder / "models" / "slowed.onnx", **EXTERNAL)
        zoo.save(zoo.add(), folder / "added.onnx")
        git(folder, "add", "added.onnx")
        return folder

    return make


def test_models_are_compared_with_their_version_in_git(repository):
    folder = repository()
    before = git(folder, "status", "--porcelain")
    result = library.check(folder / "ortperf.toml", against="main")
    assert (result.exit_code, git(folder, "status", "--porcelain")) == (3, before)
    assert [case.label for case in result.summary.cases] == ["slowed at main", "slowed", "kept", "added"]
    assert all(text in result.to_markdown() for text in ("is unchanged since main", "is new since main"))
    assert "at main" not in result.export("bencher")
    with pytest.raises(AssertionError, match=r"Failed: slowed misses the limit of \+5% against slowed at main"):
        result.check()
    with pytest.raises(library.UsageError, match="no revision '--output=x'"):
        library.check(folder / "ortperf.toml", against="--output=x")


def test_a_tolerance_holds_the_outputs_to_those_of_the_old_version(repository):
    folder = repository()
    zoo.save(zoo.parse("(float[10, 10] X) => (float[10, 10] Y) { Y = Neg(X) }"), folder / "kept.onnx")
    entry = 'model = "kept.onnx"\nruns = 10'
    (folder / "ortperf.toml").write_text(suite(f'name = "free"\n{entry}', f'name = "held"\natol = 0.001\n{entry}'))
    result = library.check(folder / "ortperf.toml", against="main")
    assert [case.outputs == "differ" for case in result.summary.cases] == [False, False, False, True]
    assert result.exit_code == 4


def test_a_version_with_other_inputs_is_undecided_and_more_time_is_not_advised(repository):
    folder = repository()
    zoo.save(zoo.parse("(float[3] X) => (float[3] Y) { Y = Neg(X) }"), folder / "kept.onnx")
    (folder / "ortperf.toml").write_text(suite('model = "kept.onnx"\nruns = 10\nfail_above = "5%"'))
    result = library.check(folder / "ortperf.toml", against="main")
    assert result.exit_code == 5
    assert "but the two sides did different work" in result.to_markdown()
    assert "More time" not in result.to_markdown()


@pytest.mark.slow
def test_the_action_works_in_a_shallow_clone_of_pointers(ci_tools, repository, tmp_path):
    origin = repository("*.onnx", "*.bin")
    git(origin, "switch", "-c", "slower")
    git(origin, "add", ".")
    git(origin, "commit", "-m", "Second")
    clone = tmp_path / "clone"
    git(tmp_path, "-c", "filter.lfs.smudge=", "-c", "filter.lfs.process=", "clone", "--depth=1", origin.as_uri(), clone)
    assert (clone / "kept.onnx").read_bytes().startswith(b"version https://git-lfs")
    files = {
        "GITHUB_OUTPUT": tmp_path / "output",
        "GITHUB_STEP_SUMMARY": tmp_path / "summary",
        "REPORT": tmp_path / "r.md",
    }
    inputs = {
        "SUITE": "",
        "AGAINST": "main",
        "FAIL_IF_UNDECIDED": "false",
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    }
    done = subprocess.run(["bash", ROOT / ".github/check.sh"], cwd=clone, env=os.environ | files | inputs)
    assert (done.returncode, files["GITHUB_OUTPUT"].read_text()) == (3, "exit-code=3\noutcome=fail\n")
    assert "Failed: slowed misses" in files["GITHUB_STEP_SUMMARY"].read_text()


@pytest.mark.slow
def test_the_workflows_and_their_script_pass_lint(ci_tools):
    assert subprocess.run(["actionlint", *ROOT.glob(".github/workflows/*.yml")], cwd=ROOT).returncode == 0
    assert subprocess.run(["shellcheck", ROOT / ".github/check.sh"]).returncode == 0
