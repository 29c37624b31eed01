"""The command that repeats a study."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from ortperf.errors import UsageError
from ortperf.planning.options import Options
from ortperf.planning.vary import varied_axes, varied_machines
from ortperf.studies.catalog import Declaration
from ortperf.studies.request import read_options

_OUTPUT_OPTIONS = ("save", "resume", "trace")  # They say where a result goes, and not what is measured.


class CannotRepeat(Exception):
    """No command line says what the study was given. The message says why."""


def _model_word(model: object) -> str:
    if not isinstance(model, str | os.PathLike):
        raise CannotRepeat("it was given a model or a result in memory")
    path = os.fsdecode(model)
    return os.path.join(os.curdir, path) if path.startswith("-") else path


def _meaning(options: Options) -> object:
    """What two calls must agree in to measure the same. Varied values count as they are read, not as they are typed."""
    vary = options.study.vary
    study = replace(options.study, vary={}, save=None, resume=False, trace=None)
    return replace(options, study=study, given=frozenset(), notes=[]), varied_axes(vary), varied_machines(vary)


def _reads_back(declaration: Declaration, options: Options, keywords: dict[str, object]) -> bool:
    try:
        return _meaning(read_options(declaration, keywords)) == _meaning(options)
    except UsageError:
        return False


def repeat_command(declaration: Declaration, models: Sequence[object], options: Options) -> list[str]:
    """Holds the options that were given, and is checked by reading them back."""
    if options.arrays is not None:
        raise CannotRepeat("its inputs were given in memory")
    if isinstance(options.quality.labels, list) or callable(options.quality.metric):
        raise CannotRepeat("its labels or its metric were given in memory")
    words = ["ortperf", declaration.name, *map(_model_word, models)]
    keywords: dict[str, object] = {}  # What the command would pass on.
    for option, value in options.given_values():
        if option.field in _OUTPUT_OPTIONS:
            continue
        flags = option.flags(value)
        if declaration.keeps_given_options and not flags and option.field != "vary":
            raise CannotRepeat(f"no flag holds {option.field} at its default")
        arguments = option.arguments(value)
        keywords[option.field] = arguments if option.option.repeats else arguments[0]
        words += flags
    if not _reads_back(declaration, options, keywords):
        raise CannotRepeat("a name or a value cannot be written as a flag, such as a varied value with a comma")
    return words
