"""Writes the files that follow from the declarations: the typed keywords, the package's stub and the JSON Schema.

`make schema` runs this, and a test fails while any of them is out of date.
"""

import json
import subprocess
import sys
from pathlib import Path

import ortperf
from ortperf.schema.declaration import Declared, declared
from ortperf.schema.options import GROUPS, SessionOptions
from ortperf.schema.result_file import result_schema
from ortperf.studies.catalog import FUNCTIONS

ROOT = Path(__file__).parents[1]

_WARNING = "# Written by tools/generate.py. Do not edit it: run 'make schema'.\n"
_NAMED_IN_SIGNATURES = ("vary", "cluster", "save", "resume", "trace")
# What a keyword takes, by the metavar of its flag. For an option that repeats, this is one item or one entry's value.
_TYPES = {
    "": "bool",
    "N": "int",
    "SHAPE": "Sequence[int] | str",
    "V": "str | float | bool",
    "SECONDS": "Seconds",
    "PERCENT": "Share",
    "LEVEL": "OptLevel",
    "KIND": "ArrivalKind",
    "GOAL": "Goal",
    '"p99<20ms"': "str | Objective",
    **dict.fromkeys(("R", "X"), "float"),
    **dict.fromkeys(("FILE", "LIB", "MODEL", "DIR", "NEW"), "PathLike"),
    **dict.fromkeys(("NAME", "REF", "REMEDY", "LIMIT", "IN"), "str"),
}
_WHOLE_TYPES = {
    "[OUTPUT=]KIND": "Mapping[str, str] | Sequence[str] | str | None",
    "FILE.py:FUNCTION": "str | Callable[..., object] | None",
}
_KEYWORDS_HEAD = '''"""The keywords of the public functions, with their types. None always means the default."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

from ortperf.schema.aliases import PathLike, Seconds, Share
from ortperf.schema.budgets import Objective
from ortperf.schema.options import ArrivalKind, Goal, OptLevel
'''


def _type_of(option: Declared) -> str:
    if option.option.metavar in _WHOLE_TYPES:
        return _WHOLE_TYPES[option.option.metavar]
    key, _, value = option.option.metavar.rpartition("=")
    one = _TYPES.get(value, "object")
    if key:
        return f"Mapping[str, {one}] | Sequence[str] | str | None"
    if one == "object":
        return one
    return f"{one} | Sequence[{one}] | None" if option.option.repeats else f"{one} | None"


def keywords_module() -> str:
    """Options that the same functions take share a base class."""
    fields = {f"{name.title()}Keywords": study.options for name, study in FUNCTIONS.items()}
    fields["SessionKeywords"] = tuple(option.field for option in declared(SessionOptions) if option.field != "target")
    by_takers: dict[tuple[str, ...], list[Declared]] = {}
    for option in (option for group, _ in GROUPS.values() for option in declared(group)):
        takers = tuple(name for name, taken in fields.items() if option.field in taken)
        if takers and option.field not in _NAMED_IN_SIGNATURES:
            by_takers.setdefault(takers, []).append(option)
    base_names = {takers: "_" + options[0].field.title().replace("_", "") for takers, options in by_takers.items()}

    lines = [_WARNING + _KEYWORDS_HEAD]
    for takers, options in by_takers.items():
        lines.append(f"class {base_names[takers]}(TypedDict, total=False):")
        lines += [f'    {option.field}: {_type_of(option)}\n    """{option.option.help}"""' for option in options]
    for name in fields:
        bases = [base for takers, base in base_names.items() if name in takers]
        lines.append(f"class {name}({', '.join(bases)}, total=False): ...")
    return "\n".join(lines)


def package_stub() -> str:
    imports = [f"from ortperf.{module} import {name} as {name}" for name, module in ortperf._modules().items()]
    return "\n".join([_WARNING, *sorted(imports), "__version__: str"])


def _formatted(path: Path, text: str) -> str:
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(path)]
    return subprocess.check_output(command, input=text, text=True, cwd=ROOT)


def generated_files() -> dict[Path, str]:
    sources = {"schema/keywords.py": keywords_module(), "__init__.pyi": package_stub()}
    files = {ROOT / "src/ortperf" / name: text for name, text in sources.items()}
    schema = {ROOT / "docs/result.schema.json": json.dumps(result_schema(), indent=1) + "\n"}
    return {path: _formatted(path, text) for path, text in files.items()} | schema


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
