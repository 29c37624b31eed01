"""Seeded inputs from a model's declared types and shapes."""

import numpy as np

from ortperf.errors import InputError, unknown_name
from ortperf.inputs.graph import denotations
from ortperf.inputs.models import Model
from ortperf.runtime.arrays import Array, Value, numpy_dtype
from ortperf.runtime.elements import is_integer
from ortperf.runtime.ports import Port
from ortperf.schema.options import InputOptions
from ortperf.schema.plan import InputInfo, Workload
from ortperf.schema.units import shape_text


def _key(port: Port, axis: int) -> str:
    return str((port.shape or ())[axis] or f"{port.name}[{axis}]")


def given_sizes(model: Model, options: InputOptions) -> dict[str, int]:
    ports = {port.name: port for port in model.inputs}
    denoted = denotations(model.graph)
    names = [size for port in model.inputs for size in port.shape or () if isinstance(size, str)]
    sizes: dict[str, int] = {}
    for name, size in options.dims.items():
        if name not in names and name not in denoted:
            raise unknown_name("free dimension", name, [*names, *denoted])
        sizes |= {name: size} if name in names else {_key(ports[each], axis): size for each, axis in denoted[name]}
    for name, shape in options.shapes.items():
        if name not in ports:
            raise unknown_name("input", name, ports)
        declared = ports[name].shape
        if declared is None:
            continue
        if len(shape) != len(declared) or any(
            isinstance(a, int) and a != b for a, b in zip(declared, shape, strict=True)
        ):
            raise InputError(f"Input '{name}' has the shape {shape_text(declared)}, which {shape} does not fit.")
        sizes |= {
            _key(ports[name], axis): size for axis, size in enumerate(shape) if not isinstance(declared[axis], int)
        }
    return sizes


def _usual_size(port: Port, axis: int, free: int | None) -> int:
    rank = len(port.shape or ())
    if free or axis == 0:
        return free or 1
    return (3 if axis == 1 else 224) if rank == 4 else 128


def _tensor(port: Port, shape: list[int], chance: np.random.Generator) -> Array:
    if port.dtype == "string":
        return np.full(shape, "text", object)
    if port.dtype == "bool" or "mask" in port.name:
        return np.ones(shape, numpy_dtype(port.dtype))
    values = chance.integers(0, 2, shape) if is_integer(port.dtype) else chance.random(shape, np.float32)
    return np.asarray(values).astype(numpy_dtype(port.dtype))


def generate(model: Model, options: InputOptions, free: int | None = None) -> tuple[Workload, dict[str, Value]]:
    """`free` is the size of the dimensions that the options leave free, in place of the usual ones."""
    sizes, chance = given_sizes(model, options), np.random.default_rng(options.seed)
    workload, values = Workload(), dict[str, Value]()
    for port in model.inputs:
        shape = options.shapes.get(port.name) or [
            size if isinstance(size, int) else sizes.setdefault(_key(port, axis), _usual_size(port, axis, free))
            for axis, size in enumerate(port.shape or ())
        ]
        tensor = _tensor(port, shape, chance)
        values[port.name] = [tensor] if port.kind == "sequence" else tensor
        workload.inputs[port.name] = InputInfo(dtype=port.dtype, shape=shape)
    workload.dims = sizes
    return workload, values
