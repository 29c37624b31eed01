"""Makes candidates, each remedy in a child process, and writes the Python that makes them again."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from ortperf.errors import ModelError, ScratchError, writing_scratch
from ortperf.files import full_scratch_error, sha256_of
from ortperf.model.load import read_model
from ortperf.model.save import save_model_as
from ortperf.paths import imports_for, path_expression
from ortperf.remedies.catalog import REMEDIES, Chain, Step
from ortperf.remedies.child import NO_SPACE_EXIT_CODE, NOT_APPLICABLE_EXIT_CODE
from ortperf.schema.plan import ModelFile
from ortperf.units import duration
from ortperf.version import VERSION

Arguments = Mapping[str, Mapping[str, object]]  # For each remedy, those that depend on the model.

_MODEL_NAME = "model.onnx"
_ERROR_CHARACTERS = 200
_LARGEST_WHOLE_FILE = 1_000_000_000  # Protobuf stops at 2 GB, and a remedy may double a model.
_DIGEST_CHARACTERS = 12
_NAME_CHARACTERS = 120

_BOOT = "import sys; sys.path.append(sys.argv[1]); from ortperf.remedies.child import main; main(int(sys.argv[2]))"


class DoesNotApply(ModelError):
    """A remedy found nothing to change."""

    def __init__(self, remedy: str) -> None:
        super().__init__(f"{remedy} does not apply to this model.")
        self.remedy = remedy


def _tool_versions() -> list[str]:
    names = [(package.name or "", package.version) for package in metadata.distributions()]
    return [VERSION, *sorted(f"{name}=={version}" for name, version in names if name.startswith("onnx"))]


class RemedyContext:
    """Chains that begin alike share their first steps. With a folder to `keep` them in, so do commands."""

    def __init__(
        self, original: ModelFile, folder: Path, arguments: Arguments, samples: Path, keep: Path | None = None
    ) -> None:
        self._original = original
        self._folder = folder
        self._arguments = arguments
        self._samples = samples
        self._keep = keep
        self._large = bool(original.external_files) or original.size_bytes > _LARGEST_WHOLE_FILE
        self._made: dict[Chain, Path | ModelError] = {(): Path(original.path)}
        self._children = 0

    def _arguments_of(self, step: Step, samples: object) -> dict[str, object]:
        calibration = {"samples": samples} if REMEDIES[step.name].needs_samples else {}
        return {**calibration, **self._arguments.get(step.name, {}), **step.settings}

    def program(self, chain: Chain, target: Path, samples: Path) -> str:
        """Python that makes the same file, from the samples that are saved with it."""

        def expression(value: object) -> str:
            return path_expression(str(value)) if isinstance(value, Path) else repr(value)

        lines = ["recipe = ["]
        for step in chain:
            entries = [f"{key!r}: {expression(value)}" for key, value in self._arguments_of(step, samples).items()]
            lines.append(f"    ({step.name!r}, {{{', '.join(entries)}}}),")
        source = Path(self._original.path)
        lines += ["]", f"make({expression(source)}, {expression(target)}, recipe{', large=True' * self._large})"]
        return "\n".join([*imports_for(lines), "from ortperf.remedies.pipeline import make", "", *lines])

    def _apply(self, step: Step, source: Path, limit_s: float) -> Path | ModelError:
        """The child works in a folder of its own, where the tools also leave their temporary files."""
        self._children += 1
        folder = self._folder / f"candidate-{self._children}"
        with writing_scratch(str(folder)):
            folder.mkdir()
        recipe = [(step.name, self._arguments_of(step, str(self._samples)))]
        try:
            child = subprocess.run(
                [sys.executable, "-X", "utf8", "-c", _BOOT, str(Path(__file__).parents[2]), str(os.getpid())],
                input=json.dumps([str(source.absolute()), _MODEL_NAME, recipe, self._large]),
                cwd=folder,
                env=os.environ | {"ORT_DISABLE_TELEMETRY": "1", "TMPDIR": str(folder)},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=limit_s,
            )
        except subprocess.TimeoutExpired:
            return ModelError(f"{step.name} was not done after {duration(limit_s)}. Give a longer --max-time.")
        if child.returncode == NOT_APPLICABLE_EXIT_CODE:
            return DoesNotApply(step.name)
        if child.returncode:
            lines = child.stderr.strip().splitlines() or [f"it ended with code {child.returncode}"]
            cause = next((line for line in reversed(lines) if "Error: " in line), lines[-1])
            if child.returncode == NO_SPACE_EXIT_CODE:
                raise ScratchError.at(self._folder.parent, cause)
            if error := full_scratch_error(folder):
                raise error
            return ModelError(f"{step.name} failed: {cause.removeprefix('ImportError: ')[:_ERROR_CHARACTERS]}")
        return folder / _MODEL_NAME

    def _kept_path(self, folder: Path, chain: Chain) -> Path:
        """Its name holds a hash of all that the file depends on, so a stale one is never taken."""
        samples = sha256_of(self._samples)
        recipe = [(step.name, self._arguments_of(step, samples)) for step in chain]
        origin = [self._original.sha256, self._original.external_sha256, recipe, _tool_versions()]
        digest = hashlib.sha256(json.dumps(origin).encode()).hexdigest()[:_DIGEST_CHARACTERS]
        return folder / f"{'+'.join(step.name for step in chain)[-_NAME_CHARACTERS:]}.{digest}.onnx"

    def _find_or_make(self, chain: Chain, limit_s: float) -> Path | ModelError:
        kept = self._kept_path(self._keep, chain) if self._keep else None
        if kept and kept.is_file():
            return kept
        made = self._apply(chain[-1], self.make(chain[:-1], limit_s), limit_s)
        if kept is None or isinstance(made, ModelError):
            return made
        save_model_as(read_model(made, made).file, kept)
        shutil.rmtree(made.parent, ignore_errors=True)
        return kept

    def make(self, chain: Chain, limit_s: float) -> Path:
        """`limit_s` is for each step. Raises ModelError with the reason if one fails, unless the disk is full."""
        if chain not in self._made:
            self._made[chain] = self._find_or_make(chain, limit_s)
        made = self._made[chain]
        if isinstance(made, ModelError):
            raise made
        return made

    def discard(self, chain: Chain) -> None:
        """Frees the disk of a step that only led to another. It is made again if it is needed."""
        made = self._made.get(chain)
        if chain and isinstance(made, Path) and not self._keep:
            shutil.rmtree(made.parent, ignore_errors=True)
            del self._made[chain]
