"""The one guard on every file that a command writes: none may replace a file that was named or read."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ortperf.errors import OrtperfError, ResultFileError, UsageError
from ortperf.files import check_writable, write_atomically
from ortperf.inputs.files.folders import find_data
from ortperf.model import config
from ortperf.model.load import external_names, models_in
from ortperf.model.proto import read_model_proto
from ortperf.schema.plan import Plan

_MODEL_SUFFIXES = (".onnx", ".ort")
_TEST_DATA = ("*/input*.pb", "*/output*.pb", "config.txt")


def _files_of_model(source: Path) -> Iterator[Path]:
    """With its external data, configuration and test data, whether or not the command gets as far as reading them."""
    folders = [source, source / "onnx"] if source.is_dir() else []
    models = [model for folder in folders if folder.is_dir() for model in models_in(folder)] if folders else [source]
    for model in models:
        yield model
        yield from filter(None, map(config.finder_in(model.parent), config.ALL_FILES))
        for pattern in _TEST_DATA:
            yield from model.parent.glob(pattern)
        with contextlib.suppress(OrtperfError):  # What cannot be read as a model names no data.
            yield from (model.parent / name for name in external_names(read_model_proto(model), model))


def _files_of_data(source: Path, output: Path) -> Iterator[Path]:
    """Of a folder, the files that count as its data, and not only a sample of them."""
    if not source.is_dir():
        yield source
    elif output.resolve().is_relative_to(source.resolve()):
        with contextlib.suppress(OrtperfError):
            for path in find_data(source).paths:
                yield from path.iterdir() if path.is_dir() else [path]


def _absolute(paths: Iterable[str | os.PathLike[str]]) -> dict[str, None]:
    """As an ordered set."""
    return dict.fromkeys(map(os.path.abspath, paths))


class OutputGuard:
    """It holds only names. What belongs to them is looked up when an output is about to replace a file."""

    def __init__(self) -> None:
        self.models: dict[str, None] = {}
        self.data: dict[str, None] = {}
        self._read: dict[str, None] = {}
        self._reserved: dict[str, Path] = {}  # By the option that names it.
        self._own: set[str] = set()  # What the command has written, and may go on to read.

    @classmethod
    def of_plan(cls, plan: Plan) -> "OutputGuard":
        guard = cls()
        guard.protect_plan(plan)
        return guard

    def protect(self, models: Iterable[str] = (), data: Iterable[str] = ()) -> None:
        """Each is a file or a folder."""
        self.models |= _absolute(models)
        self.data |= _absolute(data)

    def protect_read(self, files: Iterable[str]) -> None:
        self._read |= dict.fromkeys(files)

    def protect_plan(self, plan: Plan) -> None:
        self.protect(plan.study.named_models, plan.study.named_data)
        self.protect_read(plan.source_files())

    def _protected_files(self, output: Path) -> Iterator[str | Path]:
        yield from self._read
        for source in self.data:
            with contextlib.suppress(OSError):
                yield from _files_of_data(Path(source), output)
        for source in self.models:
            with contextlib.suppress(OSError):
                yield from _files_of_model(Path(source))

    def refuse(self, output: Path) -> None:
        """Raises if the output is a protected file, under any name."""
        if not os.path.isfile(output) or os.path.realpath(output) in self._own:
            return
        for source in self._protected_files(output):
            if os.path.exists(source) and os.path.samefile(output, source):
                raise ResultFileError(
                    f"Writing {output} would overwrite {source}, which is read here. Choose another path."
                )

    def claim(self, option: str, output: Path, is_model: bool = False) -> None:
        """Raises if the place is another output's, or that of a file which must stay."""
        place = os.path.realpath(output)
        for other, path in self._reserved.items():
            if other != option and place == os.path.realpath(path) and place != os.devnull:
                raise UsageError(
                    f"Two outputs go to the same place, {other} and {option}. Give each a file of its own."
                )
        if not is_model and output.suffix.lower() in _MODEL_SUFFIXES and os.path.isfile(output):
            # That is a slip, such as a glob that matched two files.
            raise ResultFileError(f"Writing {output} would overwrite a model. Choose another path.")
        self.refuse(output)
        self._reserved[option] = output

    def reserve(self, option: str, output: Path, is_model: bool = False) -> None:
        """Raises now whatever writing the output would raise, so that this comes before a long measurement."""
        self.claim(option, output, is_model)
        check_writable(output)

    def is_reserved(self, output: Path) -> bool:
        return os.path.realpath(output) in map(os.path.realpath, self._reserved.values())

    def refuse_reserved(self) -> None:
        """For when more files have become known."""
        for output in self._reserved.values():
            self.refuse(output)

    def note_written(self, output: Path) -> None:
        self._own.add(os.path.realpath(output))

    def write(self, output: Path, content: bytes) -> None:
        self.refuse(output)
        write_atomically(output, content)
