"""Reads the runtime's profile, and reduces it to the time of each node."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import median_low
from typing import Any

import msgspec

from ortperf.errors import RuntimeFailure
from ortperf.runtime.providers import short_name
from ortperf.schema.measurement import NodeTime

Event = dict[str, Any]  # In Chrome's trace format. "ts" is its start and "dur" its length, in microseconds.
Shape = list[int]
_NodeKey = tuple[str, str]  # A name and an operator type.

_KERNEL_SUFFIX = "_kernel_time"
_LOOPS = ("Loop", "Scan")
_OPERATORS_WITH_SUBGRAPHS = ("If", *_LOOPS, "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")
_EVENT_NAME = re.compile(r'(?P<before>"ph" : "X","name" :)"(?P<name>.*?)"(?P<after>,"args" : \{)', re.DOTALL)
# Only the first shapes of a node are kept, so that result files stay small.
_INPUTS_KEPT = 3
_OUTPUTS_KEPT = 1
# A node has stalled if it took this many times as long as usual, and this much more: the clock counts microseconds.
_STALL_RATIO = 2
_LEAST_STALL_US = 20
# The shapes of their inputs fix the work of these. That of a tree, a loop or an unknown operator may depend on values.
_FIXED_WORK = re.compile(
    r"""(Fused|Nhwc|QLinear|Q|DynamicQuantize)?
    ( MatMul(Integer|IntegerToFloat|NBits)? | Gemm | Conv(Integer|Transpose)? | MultiHeadAttention
    | (Global)?(Average|Max|Lp)Pool | (Batch|Instance|Lp|RMS|(Skip|Embed)?(Simplified)?Layer)Normalization | Normalizer
    | (Log)?Softmax | (Leaky|P)?Relu | (Bias|Fast|Quick)?Gelu | (Hard)?Sigmoid | Tanh | Add | Sub | Mul | Div
    | Reduce(Sum|Mean|Max|Min|Prod|L1|L2) | Arg(Max|Min) | Cast | (DynamicQuantize|Quantize|Dequantize)Linear
    | Gather(Elements|ND|BlockQuantized)? | Reshape | Transpose | Concat | Reorder(Input|Output) | Identity | ZipMap
    )""",
    re.VERBOSE,
)
_FLOAT_BYTES = 4
# The bytes of one weight, by a word in the name of the operator.
_PACKED_WEIGHT_BYTES = {"NBits": 0.5, "Integer": 1, "Quantize": 1, "QLinear": 1, "QGemm": 1}


def _with_escaped_name(match: re.Match[str]) -> str:
    return match["before"] + json.dumps(match["name"]) + match["after"]


def read_events(path: str) -> list[Event]:
    text = Path(path).read_bytes().decode(errors="replace")
    try:
        return msgspec.json.decode(text, type=list[Event])
    except msgspec.DecodeError:
        # Some runtimes write a node's name as it is, quotes and all.
        repaired = _EVENT_NAME.sub(_with_escaped_name, text)
    try:
        return list(json.loads(repaired, strict=False))
    except ValueError as error:
        raise RuntimeFailure(f"The runtime's profile cannot be read: {error}.") from None


def _is_kernel(event: Event) -> bool:
    return bool(event["name"].endswith(_KERNEL_SUFFIX))


def _node_key(kernel: Event) -> _NodeKey:
    return kernel["name"].removesuffix(_KERNEL_SUFFIX), kernel["args"]["op_name"]


def nodes_by_provider(path: str) -> dict[str, int]:
    """How many nodes ran on each execution provider."""
    provider_of_node = {event["name"]: event["args"]["provider"] for event in read_events(path) if _is_kernel(event)}
    return dict(Counter(map(short_name, provider_of_node.values())))


def _shapes(kernel: Event, argument: str) -> list[Shape]:
    """The argument is a list such as [{"float": [1, 3]}]."""
    entries = kernel["args"].get(argument) or []
    return [shape for entry in entries for shape in entry.values()]


def _matmul_terms(op_type: str, left: Shape, result: Shape) -> int:
    """The length of the axis that is summed over. The trace does not say if a FusedMatMul transposes its input."""
    are_matrices = len(left) > 1 and len(result) > 1
    is_transposed = op_type == "FusedMatMul" and are_matrices and left[-2] != result[-2]
    return left[-2] if is_transposed else left[-1]


def _convolution_products(op_type: str, inputs: list[Shape], result: Shape) -> int:
    image, *others = inputs
    weights = next((shape for shape in others if len(shape) == len(image)), None)
    if weights is None:
        return 0
    # A transposed convolution applies its kernel to each input element, and not for each output element.
    positions = image if "Transpose" in op_type else result
    return math.prod(positions) * math.prod(weights[1:])


def _operations(op_type: str, inputs: list[Shape], outputs: list[Shape]) -> int:
    """Counts a multiplication and an addition for each product of a MatMul, Gemm or Conv. Other nodes count 0.

    Weights that the runtime has packed are not among the inputs.
    """
    if not inputs or not outputs or not inputs[0] or not math.prod(outputs[0]):
        return 0
    left = inputs[0]
    result = outputs[0]
    if "Gemm" in op_type:
        return 2 * math.prod(result) * (math.prod(left) // result[0])
    if "MatMul" in op_type:
        return 2 * math.prod(result) * _matmul_terms(op_type, left, result)
    if "Conv" in op_type:
        return 2 * _convolution_products(op_type, inputs, result)
    return 0


def _moved_bytes(kernel: Event, inputs: list[Shape], outputs: list[Shape]) -> int:
    """What a product reads and writes at the least. Its weights may be packed, and then show only in its shapes."""
    op_type = kernel["args"]["op_name"]
    if "Conv" in op_type or not (operations := _operations(op_type, inputs, outputs)):
        return 0
    result = outputs[0]
    terms = operations // 2 // math.prod(result)
    has_own_matrices = len(inputs) > 1 and len(inputs[1]) > 2 and "NBits" not in op_type
    weights = math.prod(inputs[1]) if has_own_matrices else terms * result[-1]
    weight_bytes = next((size for word, size in _PACKED_WEIGHT_BYTES.items() if word in op_type), _FLOAT_BYTES)
    return int(weights * weight_bytes) + _FLOAT_BYTES * (math.prod(inputs[0]) + math.prod(result))


@dataclass(slots=True)
class _Call:
    """One execution of a node."""

    kernel: Event
    own_us: int  # Without the time of its subgraphs.
    is_in_loop: bool


def _lies_before(kernel: Event, parent: Event) -> bool:
    return bool(kernel["ts"] < parent["ts"] or kernel["ts"] + kernel["dur"] <= parent["ts"])


def _calls(kernels: list[Event]) -> list[_Call]:
    """Takes the kernels of one run. They are written as they end, so in reverse a parent comes before its body."""
    parents_by_thread: dict[int, list[_Call]] = defaultdict(list)
    calls = []
    for kernel in reversed(kernels):
        parents = parents_by_thread[kernel["tid"]]
        while parents and _lies_before(kernel, parents[-1].kernel):
            parents.pop()
        if parents:
            parents[-1].own_us -= kernel["dur"]
        is_in_loop = kernel["args"]["op_name"] in _LOOPS or bool(parents and parents[-1].is_in_loop)
        call = _Call(kernel, kernel["dur"], is_in_loop)
        calls.append(call)
        if kernel["args"]["op_name"] in _OPERATORS_WITH_SUBGRAPHS:
            parents.append(call)
    return calls


def _kernels_by_run(events: list[Event]) -> Iterator[list[Event]]:
    kernels = []
    for event in events:
        if _is_kernel(event):
            kernels.append(event)
        elif event["name"] == "model_run":
            yield kernels
            kernels = []
    if kernels:
        raise RuntimeFailure(
            "One run makes more events than the runtime's profiler holds. Try smaller inputs or fewer loop turns."
        )


def _is_serial(kernel: Event) -> bool:
    """The runtime notes the size of each piece of work that it shares out."""
    pool = kernel["args"].get("thread_scheduling_stats")
    return isinstance(pool, dict) and bool(pool.get("sub_threads")) and not pool["main_thread"].get("block_size")


def _add_call(nodes: dict[_NodeKey, NodeTime], call: _Call) -> None:
    """`nodes` has the totals so far. Times are added apart."""
    key = _node_key(call.kernel)
    name, op_type = key
    inputs = _shapes(call.kernel, "input_type_shape")
    outputs = _shapes(call.kernel, "output_type_shape")
    if key not in nodes:
        nodes[key] = NodeTime(
            name=name,
            op_type=op_type,
            provider=short_name(call.kernel["args"].get("provider", "")),
            inputs=inputs[:_INPUTS_KEPT],
            outputs=outputs[:_OUTPUTS_KEPT],
            is_serial=True,
            is_in_loop=call.is_in_loop,
        )
    node = nodes[key]
    node.calls += 1
    node.operations += _operations(op_type, inputs, outputs)
    node.moved_bytes += _moved_bytes(call.kernel, inputs, outputs)
    node.tensor_bytes += sum(int(call.kernel["args"].get(size) or 0) for size in ("activation_size", "output_size"))
    node.is_serial &= _is_serial(call.kernel)


def _times_by_work(runs: list[list[_Call]]) -> dict[tuple[_NodeKey, str], list[int]]:
    """Each node's microseconds in each run, grouped by the shapes of all its calls in that run."""
    times_us = defaultdict(list)
    for calls in runs:
        calls_by_node = defaultdict(list)
        for call in calls:
            calls_by_node[_node_key(call.kernel)].append(call)
        for key, own_calls in calls_by_node.items():
            shapes = repr([call.kernel["args"].get("input_type_shape") for call in own_calls])
            times_us[key, shapes].append(sum(max(0, call.own_us) for call in own_calls))
    return times_us


def _without_stalls(times_us: list[int]) -> list[int]:
    """Takes the times of equal work. A run in which the system stopped the node counts as a usual one."""
    usual_us = median_low(times_us)
    return [usual_us if time_us > _STALL_RATIO * usual_us + _LEAST_STALL_US else time_us for time_us in times_us]


def _add_peak_rises(nodes: dict[_NodeKey, NodeTime], first_run: list[Event]) -> None:
    """Later runs take their memory in one block. Runtimes before 1.32 record none of this."""
    peak_by_provider: dict[str, int] = {}
    for kernel in first_run:
        arguments = kernel["args"]
        if "mem_in_use_peak" not in arguments:
            continue
        peak_bytes = int(arguments["mem_in_use_peak"])
        # Before the first node, the peak may be that of loading.
        before = peak_by_provider.get(arguments["provider"], peak_bytes - max(0, int(arguments["mem_in_use_delta"])))
        peak_by_provider[arguments["provider"]] = peak_bytes
        if node := nodes.get(_node_key(kernel)):
            node.peak_rise_bytes += max(0, peak_bytes - before)


def node_times(path: str, timed_runs: Container[int], same_data: bool = True) -> list[NodeTime]:
    """Each node's totals over the runs with these numbers. The session's first run is number 0.

    Stalls are left out where the work was equal: if all runs had the `same_data`, or if values cannot change it.
    """
    runs = list(_kernels_by_run(read_events(path)))
    timed_calls = [_calls(kernels) for number, kernels in enumerate(runs) if number in timed_runs]
    nodes: dict[_NodeKey, NodeTime] = {}
    for call in chain.from_iterable(timed_calls):
        _add_call(nodes, call)
    for (key, _), times_us in _times_by_work(timed_calls).items():
        is_equal_work = same_data or _FIXED_WORK.fullmatch(nodes[key].op_type)
        nodes[key].total_ns += 1000 * sum(_without_stalls(times_us) if is_equal_work else times_us)
    _add_peak_rises(nodes, runs[0] if runs else [])
    return list(nodes.values())
