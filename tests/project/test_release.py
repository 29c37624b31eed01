"""Builds the released version, and checks that whatever worked with it works with the working tree.

The released copy runs in child processes. Run as a script, this file prints the Python interface of that copy.
"""

import csv
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import decoders
import driving
import pytest
import zoo

import ortperf
from ortperf.schema import options as schema_options
from ortperf.schema.declaration import declared

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RELEASE_COMMIT = "0fe78fa"

# Programs call or override the methods of these, so the parameters must stay too.
CLASSES_WITH_PUBLIC_METHODS = ["Result", "Session", "Watcher"]
# CHANGELOG.md gives the upgrade step for each of these.
REMOVED = {
    "Case": {"stage", "treatment", "with_role"},
    "Watcher": {"started_s", "limit_s"},
    "Port": {"fields", "from_fields"},
}

# The commands run in this order, in one folder. Each saves NAME.json and NAME.csv.
MEASURING_COMMANDS = {
    "run": "run one.onnx --runs 200",
    "run-again": "run two.onnx --runs 50",
    "data-sets": "run add.onnx --inputs sets --runs 30",
    "compare": "compare one.onnx two.onnx --runs 50",
    "compare-saved": "compare run.json run-again.json",
    "sweep": "sweep add.onnx --vary dim.n=1,8 --runs 3",
    "tune": "tune one.onnx --max-time 3",
    "load": "load one.onnx --rate 200 --duration 0.5",
    "search": "load one.onnx --slo p50<50ms --max-time 3",
    "profile": "profile one.onnx --runs 10",
    "generate": "generate decoder.onnx --prompt 4 --tokens 3 --runs 3",
    "stream": "stream smoother.onnx --hop 10ms --runs 5",
    "optimize": "optimize one.onnx --max-time 8",
    "check": "check",
}

# A valid value for an option of the released `run`, by the metavar in its help. A switch has none.
VALUE_BY_METAVAR = {
    "": True,
    "N": 1,
    "R": 10,
    "X": 0.1,
    "SECONDS": 1,
    "PERCENT": "2%",
    "NAME": "cpu",
    "LEVEL": "basic",
    "KIND": "even",
    "PATH": "inputs.npz",
    "FILE": "compiled.onnx",
    "LIB": "extensions",
    "SPEC": sys.prefix,
    "K=V": {"key": "value"},
    "NAME=N": {"n": 1},
    "NAME=LIB": {"plugin": __file__},
    "INPUT=SHAPE": {"X": [1, 4]},
    "INPUT=SPEC": {"X": "0..9"},
}


class Release:
    """The released version, installed in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        self._environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT / "tests")])}

    def run(self, *words, program="ortperf", **options):
        return driving.ortperf(*words, program=self.folder / "bin" / program, env=self._environment, **options)

    def describe_interface(self):
        printed = subprocess.check_output([sys.executable, __file__], env=self._environment, cwd=self.folder)
        return json.loads(printed)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    source = tmp_path_factory.mktemp("release-source")
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE_COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        pytest.skip(f"this clone lacks the released commit, {RELEASE_COMMIT}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    unoptimised = os.environ | {"CFLAGS": "-O0 -g0"}  # It builds sooner, and its speed does not matter.
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, source]
    subprocess.run(install, env=unoptimised, check=True)
    return Release(folder)


def test_nothing_released_has_changed(release, tmp_path):
    """One test, so that the release is built once however many processes pytest uses."""
    interface = release.describe_interface()
    assert Path(interface["file"]).is_relative_to(release.folder)
    assert not Path(ortperf.__file__).is_relative_to(release.folder)

    save_models(tmp_path)
    changes = [
        *changes_in_python_names(interface),
        *changes_in_keywords(interface["keywords"], tmp_path),
        *changes_in_flags(release),
        *changes_in_results(release, tmp_path),
        *changes_in_other_reports(release, tmp_path),
    ]
    assert not changes, "\n".join(changes)


def save_models(folder):
    zoo.save(zoo.chain(1), folder / "one.onnx")
    zoo.save(zoo.chain(2), folder / "two.onnx")
    zoo.save(zoo.add("n, 4"), folder / "add.onnx")
    zoo.save(decoders.cached(), folder / "decoder.onnx")
    zoo.save(decoders.smoother(), folder / "smoother.onnx")
    (folder / "ortperf.toml").write_text('[[benchmark]]\nmodel = "one.onnx"\nruns = 20\nbudgets = ["median<1s"]\n')
    zoo.save_npz_sets(folder / "sets", [{"X": zoo.floats(rows, 4)} for rows in (1, 2, 3)])


# Saved files


def changes_in_results(release, folder):
    """What the release saves opens whole, and is summarised with the same fields and CSV columns."""
    for name, command in MEASURING_COMMANDS.items():
        release.run(*command.split(), "--json", f"{name}.json", "--csv", f"{name}.csv", cwd=folder)
        result = ortperf.Result.load(folder / f"{name}.json")
        yield from changes_in_result(folder / f"{name}.json", result)
        yield from missing_columns((folder / f"{name}.csv").read_text(), result.to_csv(), name)

    saved = folder / "drop-in.json"
    release.run("-I", "-r", 20, "--json", saved, "one.onnx", program="onnxruntime_perf_test", cwd=folder)
    yield from changes_in_result(saved, ortperf.Result.load(saved))


def changes_in_result(path, result):
    released = json.loads(path.read_text())
    current = json.loads(result.to_json())
    assert "outcome" not in released["summary"], "the released copy did not write this"
    for case in released["plan"]["cases"]:
        del case["stage"]  # It only repeated the role.
    assert released["replicates"]
    for part in ("plan", "replicates"):
        yield from lost_values(released[part], current[part], f"{path.name}: {part}")
    yield from missing_fields(released["summary"], current["summary"], f"{path.name}: summary")


def changes_in_other_reports(release, folder):
    """These files are never opened again, so both versions run the command."""

    def save_with_both(name, *words):
        """Returns the text that the release saves, and the text that the working tree saves."""
        release.run(*words, f"released-{name}", cwd=folder)
        driving.ortperf(*words, f"current-{name}", cwd=folder)
        return (folder / f"released-{name}").read_text(), (folder / f"current-{name}").read_text()

    bindings = ["bindings", "add.onnx", "--max-time", 0.1]
    for words in (["inputs", "add.onnx"], ["providers"], bindings):
        released, current = save_with_both(f"{words[0]}.json", *words, "--json")
        yield from missing_fields(json.loads(released), json.loads(current), words[0])
    released, current = save_with_both("bindings.csv", *bindings, "--csv")
    yield from missing_columns(released, current, "bindings")


def lost_values(released, current, place):
    """Every released value must be unchanged. New fields are allowed."""
    if isinstance(released, dict) and isinstance(current, dict):
        for key in released:
            if key in current:
                yield from lost_values(released[key], current[key], f"{place}.{key}")
            else:
                yield f"{place}.{key} is lost"
    elif isinstance(released, list) and isinstance(current, list) and len(released) == len(current):
        for index, item in enumerate(released):
            yield from lost_values(item, current[index], f"{place}[{index}]")
    elif released != current:
        yield f"{place} has changed from {released!r:.60} to {current!r:.60}"


def field_paths(item, place):
    """The path of every field at every depth, such as 'summary.cases[].runs'."""
    if isinstance(item, dict):
        for key, value in item.items():
            yield f"{place}.{key}"
            yield from field_paths(value, f"{place}.{key}")
    elif isinstance(item, list):
        for element in item:
            yield from field_paths(element, f"{place}[]")


def missing_fields(released, current, place):
    """Values may differ, since the analysis may improve. For that reason a list of warnings may also be empty."""
    present = set(field_paths(current, place))
    missing = set(field_paths(released, place)) - present
    for warnings in (f"{place}.findings[]", f"{place}.cases[].slowest_sets[]"):
        if not any(path.startswith(warnings) for path in present):
            missing = {path for path in missing if not path.startswith(warnings)}
    return [f"{path} is missing" for path in sorted(missing)]


def missing_columns(released_csv, current_csv, name):
    released_columns = next(csv.reader(released_csv.splitlines()))
    current_columns = next(csv.reader(current_csv.splitlines()))
    return [f"{name}.csv has no column {column}" for column in released_columns if column not in current_columns]


# Flags


def flags_in_help(text):
    """The flags that start a line of the list of options. The description above that list may mention flags too."""
    first_heading = re.search(r"^[A-Z].*:$", text, re.MULTILINE)
    options = text[first_heading.end() :] if first_heading and text.startswith("Usage:") else text
    flags = set()
    for spellings in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", options, re.MULTILINE):
        flags.update(spellings.split(", "))
    return flags


def missing_flags(release, *words, program="ortperf"):
    released = flags_in_help(release.run(*words, program=program).stdout)
    current = flags_in_help(driving.ortperf(*words, program=program).stdout)
    assert released
    return [f"'{program} {' '.join(words)}' does not list {flag}" for flag in sorted(released - current)]


def changes_in_flags(release):
    _, _, command_list = release.run("--help").stdout.partition("Commands:")
    commands = re.findall(r"^  (\w+)", command_list, re.MULTILINE)
    assert {"run", "show"} < set(commands)
    yield from missing_flags(release, "--help")
    for command in commands:
        yield from missing_flags(release, command, "--help")
    yield from missing_flags(release, "-h", program="onnxruntime_perf_test")


# The Python interface. Each function here runs with either version, unless its name says "released".


def public_attributes(cls):
    """A field of a TypedDict, and an attribute that __init__ sets, show only as annotations."""
    names = set(dir(cls))
    for base in cls.__mro__:
        names.update(inspect.get_annotations(base))
    return sorted(name for name in names if not name.startswith("_"))


def parameter_facts(function, path):
    """A fact for each way to pass each parameter: by name, by position, or not at all."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # It is not a function, or it is compiled without a signature.
        return
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        yield f"{path} takes {parameter.name}"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{path} takes {parameter.name} at position {position}"
        if parameter.default is not parameter.empty:
            yield f"{path} has a default for {parameter.name}"


def interface_facts():
    """Sentences that are true of the public names."""
    for name in ortperf.__all__:
        found = getattr(ortperf, name)
        yield f"ortperf.__all__ has {name}"
        if name not in REMOVED:
            yield from parameter_facts(found, name)
        if not inspect.isclass(found):
            continue
        for attribute in set(public_attributes(found)) - REMOVED.get(name, set()):
            yield f"{name} has {attribute}"
            if name in CLASSES_WITH_PUBLIC_METHODS:
                yield from parameter_facts(getattr(found, attribute, None), f"{name}.{attribute}")


def is_accepted_by_run(keyword, value, folder):
    """The model does not exist, so `run` fails as soon as it has read its options."""
    with pytest.raises((ortperf.OrtperfError, TypeError)) as failure:
        ortperf.run(folder / "absent.onnx", **{keyword: value})
    return "absent.onnx" in str(failure.value)


def changes_in_python_names(interface):
    lost_facts = set(interface["facts"]) - set(interface_facts())
    return [f"It is no longer true that {fact}" for fact in sorted(lost_facts)]


def changes_in_keywords(value_by_keyword, folder):
    assert not is_accepted_by_run("no_such_option", 1, folder)
    for keyword, value in value_by_keyword.items():
        if not is_accepted_by_run(keyword, value, folder):
            yield f"run() refuses {keyword}={value!r}"


def released_keywords():
    """Every spelling of every keyword of `run`, with a value for it."""
    value_by_keyword = {}
    for group in ("InputOptions", "SessionOptions", "Traffic", "Stopping", "Tolerance", "Compilation"):
        for field in declared(getattr(schema_options, group)):
            value_by_keyword |= dict.fromkeys(field.spellings, VALUE_BY_METAVAR[field.option.metavar])
    del value_by_keyword["rate"]  # It is in the group Traffic, but `run` refuses it.
    for keyword, value in value_by_keyword.items():
        assert is_accepted_by_run(keyword, value, Path.cwd()), keyword
    return value_by_keyword


def print_released_interface():
    interface = {
        "file": ortperf.__file__,
        "facts": list(interface_facts()),
        "keywords": released_keywords(),
    }
    print(json.dumps(interface))


if __name__ == "__main__":
    print_released_interface()
