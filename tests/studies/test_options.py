"""A study's declaration, its typed keywords, and the command that repeats it."""

import multiprocessing
import pickle
import re
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
import zoo
from driving import ortperf
from hypothesis import given
from hypothesis import strategies as st

import ortperf as library
from ortperf.cli.commands import ALL
from ortperf.planning.vary import combinations
from ortperf.schema.declaration import declared
from ortperf.schema.options import SessionOptions
from ortperf.studies import catalog
from ortperf.studies.repeat import CannotRepeat, repeat_command
from ortperf.studies.request import read_options

MODEL_PARAMETERS = {"model", "models", "file", "watcher", "options", "return", "on_read", "on_checked", "on_progress"}


def typed_keywords(function):
    """The keywords that a function's signature shows to a type checker."""
    hints = typing.get_type_hints(function, localns={"ModelProto": object})
    (dictionary,) = typing.get_args(hints["options"])
    return (set(hints) - MODEL_PARAMETERS) | set(dictionary.__annotations__)


@pytest.mark.parametrize("declaration", [*catalog.STUDIES.values(), catalog.BINDINGS], ids=lambda study: study.name)
def test_typed_keywords_are_the_declared_options(declaration):
    assert typed_keywords(getattr(library, declaration.name)) == set(declaration.options)


def test_the_sessions_typed_keywords_are_the_session_options():
    assert typed_keywords(library.Session.__init__) | {"target"} == {
        option.field for option in declared(SessionOptions)
    }


def test_every_study_has_a_command_and_a_view():
    assert set(catalog.STUDIES) <= {command.name for command in ALL}
    views = {path.stem for path in (Path(library.__file__).parent / "report/views").glob("*.py")}
    assert set(catalog.STUDIES) <= views


@pytest.mark.slow
def test_a_type_checker_knows_the_keywords_and_every_public_name(tmp_path):
    lines = [
        "import ortperf",
        f"from ortperf import {', '.join(library.__all__)}",
        'ortperf.run("m.onnx", threads=1, dims={"batch": 8}, max_time="5s").summary.cases[0].latency_s.median',
        'ortperf.compare("a.onnx", "b.onnx", vary={"threads": [1, 2]}, fail_above="3%")',
        'ortperf.run("m.onnx", thread=1)',
        'ortperf.Session("m.onnx", opt_level="most")',
        'ortperf.sweep("m.onnx", runs="many")',
    ]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    said = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2]).stdout
    assert re.findall(r"program.py:(\d+): error", said) == ["5", "6", "7"], said


def test_help_gives_each_commands_own_defaults():
    def default_of(flag, command):
        return re.search(rf"{flag} [^\[]*\[default: ([^\]]*)", " ".join(ortperf(command, "--help").stdout.split()))[1]

    assert [default_of("--max-time SECONDS", command) for command in ("run", "tune")] == ["10", "60"]
    assert [default_of("--precision PERCENT", command) for command in ("run", "tune")] == ["2%", "1%"]


names = st.text("ab=-, .", min_size=1, max_size=4)
numbers = st.floats(1e-6, 1e3)
OPTION_VALUES = {
    "dims": st.dictionaries(names, st.integers(0, 99), max_size=2),
    "shapes": st.dictionaries(names, st.lists(st.integers(0, 9), max_size=3), max_size=2),
    "values": st.dictionaries(names, st.sampled_from([1, -2.5, [1, 2], range(5), range(0, 50, 10), "-x"]), max_size=2),
    "config": st.dictionaries(names, names, max_size=2),
    "inputs": names,
    "threads": st.integers(0, 8),
    "no_spin": st.booleans(),
    "opt_level": st.sampled_from(["all", "none"]),
    "precision": st.floats(1e-4, 0.99),
    "max_time": st.sampled_from([3, 10, 60]) | numbers,
    "timeout": numbers,
    "atol": numbers,
    "fail_above": st.sampled_from(["500%", "100%", "3%", 0.07]),
    "slo": st.sampled_from(["p99<20ms", "p99.9<1.23456ms"]),
    "goal": st.sampled_from(["latency", "throughput"]),
    "vary": st.sampled_from(
        [{"threads": [1, 2]}, {"shape.x": [[1, 2], []]}, {"config.k": ["a,b", "c"]}, {"no_spin": [False, True]}]
    ),
}


def measured_by(options):
    return [(changed.inputs, changed.session, changed.traffic) for _, changed in combinations(options)]


@given(st.sampled_from(list(catalog.STUDIES.values())), st.fixed_dictionaries({}, optional=OPTION_VALUES), names)
def test_the_recorded_command_repeats_the_study_or_says_that_it_cannot(declaration, given_options, model):
    options = read_options(
        declaration, {key: value for key, value in given_options.items() if key in declaration.options}
    )
    try:
        words = repeat_command(declaration, [model], options)
    except CannotRepeat:
        is_plain = not {"dims", "shapes", "values", "config", "vary", "no_spin"} & set(given_options)
        assert not is_plain
        return
    command = next(command for command in ALL if command.name == words[1])
    parsed = command.make_context(words[1], words[2:]).params
    parsed_model = parsed.pop("model", None) or parsed.pop("file", None) or parsed.pop("models")[0]
    again = read_options(declaration, {key: value for key, value in parsed.items() if value not in (None, (), False)})
    assert Path(parsed_model) == Path(model)
    assert measured_by(again) == measured_by(options)
    assert (again.stopping, again.tolerance) == (options.stopping, options.tolerance)
    assert (again.study.fail_above, again.study.slo, again.study.goal) == (
        options.study.fail_above,
        options.study.slo,
        options.study.goal,
    )


@pytest.mark.slow
def test_a_recorded_command_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zoo.save(zoo.add(), "-m.onnx")
    result = library.compare("-m.onnx", "-m.onnx", fail_above="500%", runs=10, threads=1)
    assert "+500%" in ortperf(*result.plan.study.command[1:], code=None).stdout


def test_inputs_in_memory_have_no_command(add):
    result = library.run(add, inputs=zoo.floats(10, 10), runs=1)
    assert result.plan.study.command == []
    assert "inputs were given in memory" in result.plan.study.cannot_repeat
    assert result.plan.study.cannot_repeat in result.summary.notes


@pytest.mark.parametrize(
    ("study", "options", "note"),
    [
        ("compare", {"compile_to": "x.onnx", "vary": "seed=1,2"}, "compile_to has no effect in 'compare'."),
        ("run", {"inter_threads": 2}, "--inter-threads has no effect without --parallel."),
        ("run", {"compile_embed": True}, "--compile-embed has no effect without --compile."),
        ("sweep", {"arrivals": "even"}, "--arrivals has no effect without --rate."),
    ],
)
def test_an_option_without_effect_gets_a_note(add, study, options, note):
    assert note in " ".join(getattr(library, study)(add, runs=1, **options).summary.notes)


def test_an_option_with_effect_gets_none(add):
    assert library.run(add, runs=1, threads=1, inter_threads=1, parallel=True).summary.notes == []


@pytest.mark.parametrize(
    "call",
    [
        lambda model: library.run(model, rate=5),
        lambda model: library.compare(model, vary={"rate": [1, 2]}),
        lambda model: library.profile(model, callers=2),
        lambda model: library.run(model, fail_above="3%"),
        lambda model: library.run(model, inputs=5),
        lambda model: library.run([model, model]),
        lambda model: library.compare(),
        lambda model: library.compare(None, None),
        lambda model: library.sweep(model, values={"X": range(0)}),
    ],
)
def test_wrong_calls_are_our_own_errors(add, call):
    with pytest.raises(library.OrtperfError):
        call(add)


def test_a_range_with_a_step_gives_only_its_own_values(tmp_path):
    model = zoo.save(zoo.parse("(int64[333] x) => (int64[333] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    words = library.run(model, values={"x": range(0, 100, 10)}, runs=1).plan.study.command
    ortperf("inputs", model, *words[3:5], "--save", tmp_path / "x.npz")
    assert set(np.load(tmp_path / "x.npz")["x"].tolist()) == set(range(0, 100, 10))


def test_a_list_of_dicts_is_several_data_sets(tmp_path):
    model = zoo.save(zoo.add("n"), tmp_path / "m.onnx")
    case = library.run(model, inputs=[{"X": zoo.floats(2)}, {"X": zoo.floats(5)}], runs=4).summary.cases[0]
    assert [size.inputs for size in case.sizes] == [{"X": [2]}, {"X": [5]}]


def test_a_list_with_a_dict_is_still_a_map_for_a_model_that_takes_one(tmp_path):
    text = (
        '(map(string, float) m) => (float[1, 2] y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(m) }'
    )
    model = zoo.save(zoo.parse(text, domains=', "ai.onnx.ml": 3'), tmp_path / "m.onnx")
    assert library.run(model, inputs=[{"a": 1.0}], runs=1).summary.cases[0].data_sets.count == 1
    assert (
        library.run(model, inputs=[{"m": {"a": 1.0}}, {"m": {"b": 2.0}}], runs=2).summary.cases[0].data_sets.count == 2
    )


def test_models_may_be_given_in_memory():
    summary = library.compare(zoo.add(), zoo.add(constant=3).SerializeToString(), runs=2).summary
    assert [case.label for case in summary.cases] == ["model in memory", "model in memory (2)"]
    assert summary.comparisons[0].max_abs_error == pytest.approx(2)


def test_results_and_their_errors_pickle(add):
    result = library.run(add, runs=1)
    assert pickle.loads(pickle.dumps(result)).to_json() == result.to_json()
    assert pickle.loads(pickle.dumps(library.Interrupted(result))).result == result


def test_a_failing_model_does_not_hang_a_pool(tmp_path):
    broken = zoo.save(zoo.parse("(float[1] x) => (float[1] y) { y = Neg(x) }", opset=99), tmp_path / "m.onnx")
    with multiprocessing.get_context("spawn").Pool(1) as pool, pytest.raises(library.MeasurementError) as caught:
        pool.apply_async(library.run, [broken]).get(timeout=60)
    assert "opset is too new" in str(caught.value)
    assert caught.value.result.summary.cases[0].status == "failed"
