"""Reads a suite of benchmarks from ortperf.toml, or from [tool.ortperf] in pyproject.toml, and checks all of it."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from ortperf.errors import InputError, UsageError, unknown_name
from ortperf.inputs.files.plain_text import lookalike_advice, read_text, refuse_fence
from ortperf.model import hub
from ortperf.planning.options import Options
from ortperf.schema import parsing
from ortperf.schema.declaration import declared
from ortperf.schema.options import GROUPS
from ortperf.studies.catalog import GENERATE, LOAD, RUN, STREAM, Declaration
from ortperf.studies.request import read_options

_FILE_NAMES = ("ortperf.toml", "pyproject.toml")
_COMMANDS = {study.name: study for study in (RUN, GENERATE, STREAM, LOAD)}
_OWN_KEYS = ("name", "model", "command", "baseline", "fail_above", "min_cosine")
_PATH_KEYS = ("model", "baseline", "inputs", "metric", "then", "custom_ops", "compile_to")
# These may also be a requirement, the word 'extensions', or a column.
_PATHS_IF_THEY_EXIST = ("runtime", "custom_ops", "labels")


class Benchmark(NamedTuple):
    name: str
    model: str
    declaration: Declaration
    keywords: dict[str, object]
    options: Options  # Those keywords, read.
    baseline: str | None  # The model to compare with, in place of its version in git.
    fail_above: float | None
    min_cosine: float | None

    @property
    def searches_rate(self) -> bool:
        """Whether it is a load test with no rate."""
        return self.declaration is LOAD and not (self.options.traffic.rate or "rate" in self.options.study.vary)


def default_file() -> Path:
    for name in _FILE_NAMES:
        if os.path.isfile(name):
            return Path(name)
    raise UsageError(f"There is no {' or '.join(_FILE_NAMES)} here. Write one, or name the suite's file.")


def _from_folder(key: str, value: object, folder: Path) -> object:
    """Paths start from the suite's file."""
    if isinstance(value, list):
        return [_from_folder(key, item, folder) for item in value]
    if isinstance(value, dict) and key == "plugins":
        return {name: _from_folder("model", path, folder) for name, path in value.items()}
    if not isinstance(value, str) or value.startswith(hub.SCHEME):
        return value
    is_path = os.path.exists(folder / value) if key in _PATHS_IF_THEY_EXIST else key in _PATH_KEYS
    return os.path.normpath(folder / value) if is_path else value


def _by_field(entry: dict[str, Any], declaration: Declaration) -> dict[str, Any]:
    """A key may be written as its flag is, and in any letter case."""
    options = [option for group, _ in GROUPS.values() for option in declared(group)]
    fields = {spelling: option.field for option in options for spelling in option.spellings}
    known = [*_OWN_KEYS, *declaration.options]
    values: dict[str, Any] = {}
    for key, value in entry.items():
        spelling = key.lower().replace("-", "_")
        field = fields.get(spelling, spelling)
        if field not in known:
            raise unknown_name(f"key for '{declaration.name}' named", key, known)
        if field in values:
            raise UsageError(f"'{field}' is given twice.")
        values[field] = value
    return values


def _read_limit(key: str, given: object, read: parsing.Reader[float]) -> float | None:
    try:
        return None if given is None else read(given)
    except ValueError as error:
        raise UsageError(f"{key}: {error}.") from None


def _benchmark(entry: dict[str, Any], folder: Path) -> Benchmark:
    command = str(next((value for key, value in entry.items() if key.lower() == "command"), RUN.name)).lower()
    if command not in _COMMANDS:
        raise unknown_name("command", command, _COMMANDS)
    declaration = _COMMANDS[command]
    keywords = {key: _from_folder(key, value, folder) for key, value in _by_field(entry, declaration).items()}
    name, model, _, baseline, fail_above, min_cosine = (keywords.pop(key, None) for key in _OWN_KEYS)
    if not isinstance(model, str):
        raise UsageError('It needs a model, such as model = "models/model.onnx".')
    if not isinstance(name, str | None) or not isinstance(baseline, str | None):
        raise UsageError("Its name and its baseline must be text.")
    keywords.pop("exclusive", None)  # The whole suite holds the machine.
    benchmark = Benchmark(
        name=name or Path(model).stem,
        model=model,
        declaration=declaration,
        keywords=keywords,
        options=read_options(declaration, keywords),
        baseline=baseline,
        fail_above=_read_limit("fail_above", fail_above, parsing.share_or_zero),
        min_cosine=_read_limit("min_cosine", min_cosine, parsing.cosine),
    )
    if benchmark.searches_rate and not benchmark.options.study.slo:
        raise UsageError("A load test needs a rate or an slo.")
    return benchmark


def _entries(path: Path) -> list[dict[str, Any]]:
    try:
        refuse_fence(path)
        text = read_text(path)
        content = tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except InputError as error:
        raise UsageError(str(error)) from None
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        advice = lookalike_advice(text.split("\n")[int(place[1]) - 1]) if place else ""
        raise UsageError(f"{path} is not TOML: {error}.{advice}") from None
    is_shared_file = path.name == "pyproject.toml" or "tool" in content
    if is_shared_file:
        tools = content.get("tool")
        content = tools.get("ortperf", {}) if isinstance(tools, dict) else {}
    table = "[[tool.ortperf.benchmark]]" if is_shared_file else "[[benchmark]]"
    for key in content if isinstance(content, dict) else ():
        if key != "benchmark":
            raise UsageError(f"{path}: {unknown_name('key', key, ['benchmark'])} Options go under each {table}.")
    entries = content.get("benchmark") if isinstance(content, dict) else None
    if not isinstance(entries, list) or not entries or not all(isinstance(entry, dict) for entry in entries):
        raise UsageError(f"{path} has no benchmarks. Begin each with the line {table}.")
    return entries


def read_suite(path: Path) -> list[Benchmark]:
    """The error names every benchmark that is wrong."""
    benchmarks: list[Benchmark] = []
    problems = []
    for number, entry in enumerate(_entries(path), start=1):
        place = f"{path}, benchmark {entry.get('name', number)!r}"
        try:
            benchmark = _benchmark(entry, path.parent)
        except UsageError as error:
            problems.append(f"{place}: {error}")
            continue
        if any(other.name == benchmark.name for other in benchmarks):
            problems.append(f"{place}: Another is named '{benchmark.name}' too. Give each a name of its own.")
        benchmarks.append(benchmark)
    if problems:
        raise UsageError("\n".join(problems))
    return benchmarks
