"""All the options of one call, read from its keywords."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

import ortperf
from ortperf.errors import UsageError
from ortperf.model.load import Source
from ortperf.schema import limits
from ortperf.schema.declaration import Keywords, as_flags
from ortperf.schema.options import Compilation, InputOptions, SessionOptions, Stopping, Tolerance, Traffic
from ortperf.schema.plan import Study, StudyKind

_STRETCHED_LIMIT_S = 60.0


class Options(Struct):
    """All of a user's options, by group."""

    inputs: InputOptions
    session: SessionOptions
    traffic: Traffic
    stopping: Stopping
    tolerance: Tolerance = field(default_factory=Tolerance)
    compilation: Compilation = field(default_factory=Compilation)
    arrays: Sequence[Mapping[str, Any]] | None = None  # Data sets given in memory.

    @classmethod
    def read(cls, given: Mapping[str, Any], **stopping_defaults: Any) -> "Options":
        data = given.get("inputs")
        if isinstance(data, np.ndarray | list | tuple):
            data = {f"arr_{index}": each for index, each in enumerate([data] if isinstance(data, np.ndarray) else data)}
        arrays = [data] if isinstance(data, Mapping) else None
        keywords = Keywords({**given, "inputs": None} if arrays is not None else given)
        options = cls(
            keywords.take(InputOptions),
            keywords.take(SessionOptions),
            keywords.take(Traffic),
            keywords.take(Stopping, **stopping_defaults),
            keywords.take(Tolerance),
            keywords.take(Compilation),
            arrays,
        )
        keywords.refuse_the_rest()
        if given.get("max_time") is None:
            options.stopping.stretch_to = _STRETCHED_LIMIT_S
        if options.stopping.runs and options.stopping.duration:
            raise UsageError("--runs and --duration each say exactly when to stop. Give one of them.")
        rate, stopping = options.traffic.rate, options.stopping
        if rate and (stopping.runs or rate * (stopping.duration or 1)) > limits.REQUESTS:
            raise UsageError(f"That is more than {limits.REQUESTS:,} requests. Lower --rate, --runs or --duration.")
        if rate and not stopping.runs and rate * (stopping.duration or stopping.max_time) < 1:
            raise UsageError(
                f"--rate {rate:g} brings no request in that time. Give --duration {10 / rate:g}, or --runs."
            )
        return options

    def closed_loop(self) -> "Options":
        if self.traffic.rate:
            raise UsageError("A rate is for 'load' and 'sweep'.")
        return self

    def _stopping_flags(self) -> list[str]:
        """A time limit stretches unless it is given, so it is repeated exactly when it was given."""
        flags = as_flags(replace(self.stopping, max_time=Stopping().max_time))
        return flags if self.stopping.stretch_to else [*flags, "--max-time", f"{self.stopping.max_time:.12g}"]

    def study(self, kind: StudyKind, models: Sequence[Source]) -> Study:
        words = [os.fspath(model) for model in models]
        words += [*as_flags(self.inputs), *as_flags(self.session), *as_flags(self.traffic), *self._stopping_flags()]
        words += [*as_flags(self.tolerance), *as_flags(self.compilation)]
        return new_study(kind, words)


def new_study(kind: StudyKind, words: list[str]) -> Study:
    """A Study that begins now. `words` follow the subcommand's name in the command that repeats it."""
    return Study(
        kind=kind,
        command=["ortperf", kind, *words],
        ortperf_version=ortperf.__version__,
        started_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )
