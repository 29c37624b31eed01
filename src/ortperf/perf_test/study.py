"""The drop-in command's study: one round, with every run kept in a spool file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ortperf.errors import InputError, unknown_name
from ortperf.inputs.test_data import set_folders
from ortperf.model.load import Model
from ortperf.model.proto import denotations
from ortperf.runtime.arrays import Array
from ortperf.runtime.ports import Port
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.studies.context import Context
from ortperf.studies.preparation import compile_case
from ortperf.studies.result import Result

# SpoolRow in runtime/_loop.pyx.
_SPOOL_ROW = np.dtype([("latency_ns", "i8"), ("submission_ns", "f4"), ("data_set", "u4")])


def _check_names(kind: str, given: Iterable[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise unknown_name(kind, name, known)


def _dimension_names(ports: list[Port]) -> list[str]:
    return [size for port in ports for size in port.shape or () if isinstance(size, str)]


def _check_overrides(model: Model, session: SessionOptions) -> None:
    """The runtime would accept a misspelt one in silence."""
    _check_names("free dimension", session.fixed_dims, _dimension_names(model.inputs + model.outputs))
    _check_names("denotation", session.fixed_denotations, list(denotations(model.proto)))


def prepare_case(context: Context, with_inputs: bool) -> tuple[str, Case]:
    """The model's name, which is that of its folder, and its Case."""
    options = context.options
    (model,) = context.models
    source = model.file.source
    _check_overrides(model, options.session)
    input_dimensions = {*_dimension_names(model.inputs), *denotations(model.proto)}
    options.inputs.dims = {name: size for name, size in options.inputs.dims.items() if name in input_dimensions}
    if not with_inputs:
        case = context.preparer.case_without_inputs(model, options, source)
    elif model.inputs and not options.inputs.generate and not set_folders(model):
        raise InputError(
            f"There is no test data beside {source}, such as test_data_set_0/input_0.pb. Pass -I to generate inputs."
        )
    else:
        case = context.preparer.case(model, options, source)
    compile_case(case, options.compilation, options.stopping.timeout)
    return Path(model.file.path).parent.resolve().name.removeprefix("test_"), case


def measure_once(context: Context, case: Case, spool: Path, words: list[str]) -> Result:
    context.study.command = ["onnxruntime_perf_test", *words]
    return Result.of(context.measure(context.plan([case]), spool=spool))


def read_spool(path: Path, result: Result) -> Array:
    """A row for each run that the Result counts. Mapped, since a long run of a tiny model makes gigabytes."""
    return np.memmap(path, _SPOOL_ROW, "r", shape=result.summary.cases[0].runs)
