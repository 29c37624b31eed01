"""The drop-in command's study: one round, with every run kept in a spool file."""

from pathlib import Path

import numpy as np

from ortperf.engine.measure import measure
from ortperf.errors import InputError, unknown_name
from ortperf.inputs.test_data import set_folders
from ortperf.model.load import Model
from ortperf.model.proto import denotations
from ortperf.runtime.arrays import Array
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case, Plan
from ortperf.studies.options import Options
from ortperf.studies.preparation import Preparer, compile_case
from ortperf.studies.result import Result

# SpoolRow in runtime/_loop.pyx.
_SPOOL_ROW = np.dtype([("latency_ns", "i8"), ("submission_ns", "f4"), ("data_set", "u4")])


def _check_overrides(model: Model, session: SessionOptions) -> None:
    """The runtime would accept a misspelt one in silence."""
    names = [size for port in model.inputs + model.outputs for size in port.shape or () if isinstance(size, str)]
    for kind, given, known in (
        ("free dimension", session.fixed_dims, names),
        ("denotation", session.fixed_denotations, list(denotations(model.graph))),
    ):
        for name in given:
            if name not in known:
                raise unknown_name(kind, name, known)


def prepare_case(source: str, options: Options, scratch: Path, with_inputs: bool) -> tuple[str, Case]:
    """The model's name, which is that of its folder, and its Case."""
    preparer = Preparer(scratch)
    model = preparer.model(source, options.session)
    folder = Path(model.file.path).parent
    _check_overrides(model, options.session)
    in_inputs = {size for port in model.inputs for size in port.shape or ()} | set(denotations(model.graph))
    options.inputs.dims = {name: size for name, size in options.inputs.dims.items() if name in in_inputs}
    if with_inputs and model.inputs and not options.inputs.generate and not set_folders(model):
        raise InputError(
            f"There is no test data beside {source}, such as test_data_set_0/input_0.pb. Pass -I to generate inputs."
        )
    case = (preparer.case if with_inputs else preparer.bare_case)(model, options, source)
    compile_case(case, options.compilation, options.stopping.timeout)
    return folder.resolve().name.removeprefix("test_"), case


def measure_once(case: Case, options: Options, spool: Path, words: list[str]) -> Result:
    study = options.study("run", [])
    study.command = ["onnxruntime_perf_test", *words]
    plan = Plan(cases=[case], groups=[[0]], stopping=options.stopping, seed=options.inputs.seed, study=study)
    return Result.of(measure(plan, spool=str(spool)))


def read_spool(path: Path, result: Result) -> Array:
    """A row for each run that the Result counts. Mapped, since a long run of a tiny model makes gigabytes."""
    return np.memmap(path, _SPOOL_ROW, "r", shape=result.summary.cases[0].runs)
