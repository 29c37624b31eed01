"""What every study does before it measures: finds the models, and makes Cases with their inputs."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ortperf.engine import probes
from ortperf.engine.measure import Watcher
from ortperf.files import check_writable, digest_of, refuse_overwriting
from ortperf.inputs.source import When, gather
from ortperf.inputs.test_data import folder_tolerance
from ortperf.model.load import Model, Source, locate_model, read_model
from ortperf.model.proto import denotations
from ortperf.runtime.arrays import Value, write_arrays
from ortperf.runtime.libraries import find_library
from ortperf.runtime.options import resolve_options
from ortperf.runtime.ports import Port
from ortperf.schema.options import Compilation, SessionOptions
from ortperf.schema.plan import Case, Workload
from ortperf.studies.options import Options
from ortperf.units import duration


class Preparer:
    """Makes Cases, and keeps the time that this takes apart from downloads."""

    def __init__(self, scratch: Path, watcher: Watcher | None = None) -> None:
        self._scratch = scratch
        self._start_s = (watcher.started_s if watcher else None) or time.monotonic()
        self._files = 0
        self._models: dict[Path, Model] = {}
        self._workloads: dict[tuple[str, str, str], Workload] = {}
        self.try_when: When = "doubt"

    @property
    def spent_s(self) -> float:
        return time.monotonic() - self._start_s

    @contextlib.contextmanager
    def _downloading(self) -> Iterator[None]:
        before_s = time.monotonic()
        yield
        self._start_s += time.monotonic() - before_s

    def _write(self, sets: list[dict[str, Value]], ports: list[Port]) -> str:
        self._files += 1
        path = str(self._scratch / f"data-{self._files}")
        write_arrays(path, sets, ports)
        return path

    def model(self, source: Source, session: SessionOptions) -> Model:
        with self._downloading():
            path = locate_model(source)
        if path not in self._models:  # A model that is compared with itself is hashed once.
            self._models[path] = read_model(source, path)
        model = self._models[path]
        model = model._replace(file=replace(model.file, source=os.fspath(source)))
        if path.suffix == ".ort":
            inputs, outputs = probes.ports(str(path), resolve_options(session)[0])
            return model._replace(inputs=inputs, outputs=outputs)
        return model

    def bare_case(self, model: Model, options: Options, label: str) -> Case:
        """A Case without inputs yet."""
        with self._downloading():
            find_library(options.session.runtime)
        session, notes = resolve_options(options.session)
        return Case(
            label=label,
            model=model.file,
            input_options=options.inputs,
            session=session,
            traffic=options.traffic,
            tolerance=options.tolerance,
            workload=Workload(notes=notes),
        )

    def _workload(self, model: Model, options: Options, session: SessionOptions) -> Workload:
        with probes.InputTrials(model, session, options.stopping.timeout, self._scratch / "trial") as trials:
            workload, sets, expected = gather(model, options.inputs, trials, self.try_when, options.arrays)
        workload.file = self._write(sets, model.inputs)
        workload.data_id = digest_of(workload.file)[:16]
        if any(expected):
            workload.expected_file = self._write(expected, model.outputs)
            workload.read_files.append(str(Path(workload.read_files[0]).parent.with_name("config.txt")))
        return workload

    def case(self, model: Model, options: Options, label: str) -> Case:
        case = self.bare_case(model, options, label)
        key = model.file.path, repr(options.inputs), self.try_when
        made = None if options.arrays else self._workloads.get(key)
        made = made or self._workload(model, options, case.session)
        if not options.arrays:
            self._workloads[key] = made
        case.workload = replace(made, notes=[*case.workload.notes, *made.notes], read_files=list(made.read_files))
        if made.expected_file:
            case.tolerance = folder_tolerance(Path(made.read_files[-1]).parent, options.tolerance)
        if options.inputs.fix_dims:
            denoted = {name: size for name, size in options.inputs.dims.items() if name in denotations(model.graph)}
            case.session = replace(case.session, fixed_dims=case.workload.dims, fixed_denotations=denoted)
            if unnamed := [key for key in case.workload.dims if key.endswith("]")]:
                case.workload.notes.append(
                    f"{', '.join(unnamed[:4])} has no name, so the runtime cannot be told its size."
                )
        return case


def compile_case(case: Case, compilation: Compilation, timeout_s: float | None) -> None:
    """Points the Case at its compiled model, if one is asked for."""
    if not compilation.compile_to:
        return
    target = Path(compilation.compile_to).absolute()
    refuse_overwriting([target], case.source_files())
    check_writable(target)
    took_ns = probes.compile_model(case.model.path, case.session, target, compilation.compile_embed, timeout_s)
    case.workload.notes.append(f"Compiled to {compilation.compile_to} in {duration(took_ns / 1e9)}.")
    case.workload.read_files += case.source_files()
    case.model = read_model(compilation.compile_to, target).file
