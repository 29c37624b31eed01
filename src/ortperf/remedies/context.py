"""Makes candidates, each remedy in a child process that runs the very lines which the user is later given."""

import inspect
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from ortperf.errors import ModelError, ScratchError, writing_scratch
from ortperf.files import full_scratch_error
from ortperf.paths import imports_for, path_expression
from ortperf.remedies.catalog import REMEDIES, Chain
from ortperf.remedies.child import NO_SPACE_EXIT_CODE
from ortperf.units import duration

Arguments = Mapping[str, Mapping[str, object]]  # For each remedy, those that depend on the model or its data.

_MODEL_NAME = "model.onnx"
_ERROR_CHARACTERS = 200

_BOOT = "import sys; sys.path.append(sys.argv[1]); from ortperf.remedies.child import main; main(int(sys.argv[2]))"


def _expression(value: object) -> str:
    return path_expression(str(value)) if isinstance(value, Path) else repr(value)


def _call(name: str, source: Path | str, target: Path | str, large: bool, arguments: Arguments) -> str:
    remedy = REMEDIES[name]
    keywords = {"large": large, **remedy.arguments, **arguments.get(name, {})}
    words = [*map(_expression, (source, target)), *(f"{key}={_expression(value)}" for key, value in keywords.items())]
    return f"{remedy.function.__name__}({', '.join(words)})"


def program_for(chain: Chain, source: Path | str, target: Path | str, large: bool, arguments: Arguments) -> str:
    """Python that applies the remedies in turn. It needs ortperf's [optimize] extra, but not ortperf.

    A Path is written as a report shows it, and a path in a str as it is.
    """
    files = [source, *(f"after-{name}.onnx" for name in chain[:-1]), target]
    functions = dict.fromkeys(inspect.getsource(REMEDIES[name].function) for name in chain)
    calls = [_call(name, files[step], files[step + 1], large, arguments) for step, name in enumerate(chain)]
    return "\n".join([*imports_for(calls), *functions, *calls])


class RemedyContext:
    """Chains that begin alike share their first steps."""

    def __init__(self, original: str, folder: Path, large: bool, arguments: Arguments) -> None:
        self._folder = folder
        self._large = large
        self._arguments = arguments
        self._made: dict[Chain, Path | ModelError] = {(): Path(original)}

    def _apply(self, name: str, source: Path, limit_s: float) -> Path | ModelError:
        """The child works in a folder of its own, where the tools also leave their temporary files."""
        folder = self._folder / f"candidate-{len(self._made)}"
        with writing_scratch(str(folder)):
            folder.mkdir()
        program = program_for((name,), str(source), _MODEL_NAME, self._large, self._arguments)
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "TMPDIR": str(folder)}
        try:
            child = subprocess.run(
                [sys.executable, "-X", "utf8", "-c", _BOOT, str(Path(__file__).parents[2]), str(os.getpid())],
                input=program,
                cwd=folder,
                env=environment,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=limit_s,
            )
        except subprocess.TimeoutExpired:
            return ModelError(f"{name} was not done after {duration(limit_s)}. Raise --max-time.")
        if child.returncode:
            last_line = (child.stderr.strip().splitlines() or [f"it ended with code {child.returncode}"])[-1]
            if child.returncode == NO_SPACE_EXIT_CODE:
                raise ScratchError.at(self._folder.parent, last_line)
            if error := full_scratch_error(folder):
                raise error
            return ModelError(f"{name} failed: {last_line[:_ERROR_CHARACTERS]}")
        return folder / _MODEL_NAME

    def make(self, chain: Chain, limit_s: float) -> Path:
        """`limit_s` is for each step. Raises ModelError with the reason if one fails, unless the disk is full."""
        if chain not in self._made:
            self._made[chain] = self._apply(chain[-1], self.make(chain[:-1], limit_s), limit_s)
        made = self._made[chain]
        if isinstance(made, ModelError):
            raise made
        return made
