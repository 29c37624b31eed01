"""A suite compares each model with its old version whenever that can be found, and is undecided when it cannot."""

import subprocess

import decoders
import numpy as np
import pytest
import zoo

import ortperf

pytestmark = pytest.mark.slow


def git(folder, *words):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True)


@pytest.fixture
def check(tmp_path):
    """Commits the old model as m.onnx, puts the new one in its place, and checks it."""

    def run(old, new, keys="", runs=30, **options):
        (tmp_path / "s.toml").write_text(f'[[benchmark]]\nmodel = "m.onnx"\nthreads = 1\nruns = {runs}\n{keys}')
        (tmp_path / "m.onnx").write_bytes(old if isinstance(old, bytes) else old.SerializeToString())
        git(tmp_path, "init", "-b", "main")
        git(tmp_path, "add", ".")
        git(tmp_path, "commit", "-m", "First")
        zoo.save(new, tmp_path / "m.onnx")
        return ortperf.check(tmp_path / "s.toml", exclusive=False, **{"against": "main"} | options)

    return run


def layers(count):
    """Its output has the same name, however many there are."""
    model = zoo.chain(count)
    model.graph.node[-1].output[0] = model.graph.output[0].name = "y"
    return model


@pytest.mark.parametrize(
    "keys", ["processes = 1", "processes = 2", 'then = "next.onnx"', 'command = "load"\nrate = 300'], ids=str
)
def test_every_kind_of_benchmark_is_compared(check, tmp_path, keys):
    zoo.save(zoo.add(), tmp_path / "next.onnx")
    result = check(layers(2), layers(80), f'fail_above = "5%"\n{keys}')
    assert (result.exit_code, result.summary.checks[0].kind) == (3, "speed")


def test_a_slower_second_model_counts(check, tmp_path):
    zoo.save(layers(2), tmp_path / "next.onnx")
    check(zoo.add(), zoo.add(), 'fail_above = "5%"\nthen = "next.onnx"', runs=1)
    zoo.save(layers(80), tmp_path / "next.onnx")
    (tmp_path / "s.toml").write_text((tmp_path / "s.toml").read_text().replace("runs = 1", "runs = 30"))
    assert ortperf.check(tmp_path / "s.toml", against="main", exclusive=False).exit_code == 3


def test_the_answers_of_a_second_model_count(check, tmp_path):
    zoo.save(zoo.add(), tmp_path / "next.onnx")
    assert check(layers(2), layers(2), 'max_loss = "1%"\nthen = "next.onnx"', runs=1).exit_code == 0
    zoo.save(zoo.add(constant=2), tmp_path / "next.onnx")
    assert ortperf.check(tmp_path / "s.toml", against="main", exclusive=False).exit_code == 4


def test_each_varied_case_is_compared_with_its_own_old_version(check):
    keys = 'command = "stream"\natol = 1e-6\nvary = { no-arena = [false, true] }'
    summary = check(decoders.smoother(0.9), decoders.smoother(0.5), keys, runs=2).summary
    assert [(found.base, found.case) for found in summary.comparisons] == [(0, 1), (2, 3)]
    assert [case.outputs for case in summary.cases[1::2]] == ["differ"] * 2


def test_an_ignored_model_is_undecided_until_it_has_a_baseline(check, tmp_path):
    (tmp_path / ".gitignore").write_text("*.onnx\n")
    result = check(layers(2), layers(80), 'fail_above = "5%"')
    assert result.exit_code == 5
    assert "is ignored by git" in result.summary.checks[0].message and "baseline" in result.summary.checks[0].message
    zoo.save(layers(2), tmp_path / "old.onnx")
    with (tmp_path / "s.toml").open("a") as suite:
        suite.write('\nbaseline = "old.onnx"')
    for against in ("main", None):
        assert ortperf.check(tmp_path / "s.toml", against=against, exclusive=False).exit_code == 3


def test_a_limit_on_the_command_line_needs_something_to_compare_with(check):
    with pytest.raises(ortperf.UsageError, match="--against"):
        check(zoo.add(), zoo.add(), against=None, fail_above="5%")


def test_limits_in_the_file_wait_for_a_revision(check):
    result = check(zoo.add(), zoo.add(), 'fail_above = "5%"\natol = 0.1', against=None)
    assert result.exit_code == 0
    assert "is not compared without --against" in result.to_markdown()


def test_a_changed_input_shape_is_undecided_under_a_tolerance(check):
    assert check(zoo.scaled(1), zoo.scaled(1, width=5), "atol = 0.1", runs=2).exit_code == 5


def test_a_changed_input_shape_is_undecided_without_a_limit_too(check):
    result = check(zoo.add("1, 4"), zoo.add("1, 8"), runs=3)
    assert result.exit_code == 5
    assert "its inputs changed" in result.summary.checks[0].message
    assert not result.summary.checks[0].needs_time


def test_the_opening_tells_of_limits_that_had_no_old_version(check):
    assert "m was not held to an old version" in repr(check(zoo.add(), zoo.add(), "min_cosine = 0.9", against=None))


def test_expected_outputs_are_checked_beside_the_old_version(check, tmp_path):
    zoo.save_set(tmp_path / "test_data_set_0", input_0=zoo.floats(1, 4), output_0=zoo.floats(1, 4))
    result = check(zoo.scaled(1), zoo.scaled(2), runs=2)
    assert (result.exit_code, len(result.summary.comparisons)) == (4, 1)
    assert "test_data_set_0" in result.summary.checks[0].message


def unloadable():
    model = zoo.scaled(1)
    model.graph.node[0].op_type = "NoSuchOperator"
    return model


@pytest.mark.parametrize("old", [b"not a model", unloadable(), zoo.scaled(np.nan)], ids=["damaged", "refused", "NaN"])
def test_after_a_repair_the_budgets_decide(check, old):
    result = check(old, zoo.scaled(1), 'fail_above = "5%"\natol = 0.1\nbudgets = ["file_size<1MB"]', runs=2)
    assert result.exit_code == 0
    assert any("m at main is broken" in note for note in result.summary.notes)


def test_a_new_version_that_is_broken_fails(check):
    assert check(zoo.scaled(1), unloadable(), runs=2).exit_code == 1


@pytest.mark.parametrize(("keys", "code"), [("", 0), ("min_cosine = 0.999", 4)])
def test_changed_answers_are_told_at_once_and_can_be_limited(check, tmp_path, keys, code):
    def classifier(bias):
        text = "(float[1, 4] x) => (float[1, 4] logits) { logits = Add(x, bias) }"
        return zoo.parse(text, bias=np.float32([bias, 0, 0, 0]))

    zoo.save_rows(tmp_path / "d.csv", 100)
    result = check(classifier(0), classifier(0.2), f'inputs = "d.csv"\nbudgets = ["median<1s"]\n{keys}')
    first_paragraph = result.to_markdown().split("\n\n")[1]
    assert result.exit_code == code
    assert ("misses a cosine" if code else "The answers of m changed: it picks another top class") in first_paragraph


def test_keys_do_not_depend_on_where_the_old_copy_lay(check):
    keys = [case.key for case in check(zoo.scaled(1), zoo.scaled(2), runs=2).summary.cases]
    assert keys == ["m.onnx threads=1 version=old", "m.onnx threads=1"]


def test_an_interrupted_suite_says_what_did_not_run(tmp_path, add, monkeypatch):
    entries = (
        f'[[benchmark]]\nname = "{name}"\nmodel = "add.onnx"\nbaseline = "add.onnx"\nruns = 2\n' for name in "abc"
    )
    (tmp_path / "s.toml").write_text("".join(entries))
    calls = iter([[], []])

    def digests_until_ctrl_c(*_):
        try:
            return next(calls)
        except StopIteration:
            raise KeyboardInterrupt from None

    monkeypatch.setattr("ortperf.studies.check.measure.digests", digests_until_ctrl_c)
    with pytest.raises(ortperf.Interrupted) as stop:
        ortperf.check(tmp_path / "s.toml", exclusive=False)
    assert stop.value.result.summary.cases[0].runs == 2
    assert "**Incomplete: interrupted. Not run: b and c.**" in stop.value.result.to_markdown()
