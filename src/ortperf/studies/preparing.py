"""What every study does before it measures: reads the options, finds the models and makes their inputs."""

import os
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

import ortperf
from ortperf.engine.measure import Watcher
from ortperf.errors import UsageError
from ortperf.inputs.generate import generate
from ortperf.inputs.models import Model, Source, locate_model, read_model
from ortperf.runtime.arrays import to_raw
from ortperf.runtime.datafile import write_sets
from ortperf.schema.declaring import Keywords, as_flags
from ortperf.schema.options import InputOptions, SessionOptions, Stopping, Traffic
from ortperf.schema.plan import Case, Study


class Options(Struct):
    """All of a user's options, by group."""

    inputs: InputOptions
    session: SessionOptions
    traffic: Traffic
    stopping: Stopping

    @classmethod
    def read(cls, given: Mapping[str, Any], **stopping_defaults: Any) -> "Options":
        keywords = Keywords(given)
        options = cls(
            keywords.take(InputOptions),
            keywords.take(SessionOptions),
            keywords.take(Traffic),
            keywords.take(Stopping, **stopping_defaults),
        )
        keywords.refuse_the_rest()
        if options.stopping.runs and options.stopping.duration:
            raise UsageError("--runs and --duration each say exactly when to stop. Give one of them.")
        return options

    def study(self, kind: str, models: Sequence[Source]) -> Study:
        flags = [word for group in self.__struct_fields__ for word in as_flags(getattr(self, group))]
        return Study(
            kind=kind,
            command=["ortperf", kind, *(os.fspath(model) for model in models), *flags],
            ortperf_version=ortperf.__version__,
            started_at=datetime.now(UTC).isoformat(timespec="seconds"),
        )


class Preparer:
    """Makes Cases, and keeps the time that this takes apart from downloads."""

    def __init__(self, scratch: Path, watcher: Watcher | None = None) -> None:
        self._scratch = scratch
        self._start_s = (watcher.started_s if watcher else None) or time.monotonic()
        self._files = 0

    @property
    def spent_s(self) -> float:
        return time.monotonic() - self._start_s

    def model(self, source: Source) -> Model:
        before_s = time.monotonic()
        path = locate_model(source)
        self._start_s += time.monotonic() - before_s
        return read_model(source, path)

    def case(self, model: Model, options: Options, label: str) -> Case:
        workload, values = generate(model, options.inputs)
        self._files += 1
        workload.file = str(self._scratch / f"inputs-{self._files}")
        write_sets(workload.file, [{name: to_raw(value) for name, value in values.items()}])
        return Case(
            label=label,
            model=model.file,
            input_options=options.inputs,
            session=replace(options.session, fixed_dims=workload.dims) if options.inputs.fix_dims else options.session,
            traffic=options.traffic,
            workload=workload,
        )
