"""All the options of one call, read from its keywords."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from msgspec import Struct, field

import ortperf
from ortperf.errors import UsageError
from ortperf.inputs.models import Source
from ortperf.schema import limits
from ortperf.schema.declaring import Keywords, as_flags
from ortperf.schema.options import Compilation, InputOptions, SessionOptions, Stopping, Tolerance, Traffic
from ortperf.schema.plan import Study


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

    def study(self, kind: str, models: Sequence[Source]) -> Study:
        flags = [
            word for group in self.__struct_fields__ if group != "arrays" for word in as_flags(getattr(self, group))
        ]
        return Study(
            kind=kind,
            command=["ortperf", kind, *(os.fspath(model) for model in models), *flags],
            ortperf_version=ortperf.__version__,
            started_at=datetime.now(UTC).isoformat(timespec="seconds"),
        )
