"""Reads the runtime's profile, and reduces it to the time of each node."""

import json
import math
import re
from collections import Counter
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ortperf.errors import RuntimeFailure
from ortperf.runtime.providers import short_name
from ortperf.schema.measurement import NodeTime

Event = dict[str, Any]
_KERNEL = "_kernel_time"
_CONTROL_FLOW = ("If", "Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")
_NAME = re.compile(r'("ph" : "X","name" :)"(.*?)"(,"args" : \{)', re.DOTALL)


def read_events(path: str) -> list[Event]:
    text = Path(path).read_bytes().decode(errors="replace")
    try:
        return msgspec.json.decode(text, type=list[Event])
    except msgspec.DecodeError:
        pass  # Some runtimes write a node's name as it is, quotes and all.
    try:
        return list(json.loads(_NAME.sub(lambda found: found[1] + json.dumps(found[2]) + found[3], text), strict=False))
    except ValueError as error:
        raise RuntimeFailure(f"The runtime's profile cannot be read: {error}.") from None


def nodes_by_provider(path: str) -> dict[str, int]:
    nodes = {each["name"]: each["args"]["provider"] for each in read_events(path) if each["name"].endswith(_KERNEL)}
    return dict(Counter(map(short_name, nodes.values())))


def _shapes(event: Event, side: str) -> list[list[int]]:
    return [shape for entry in event["args"].get(f"{side}_type_shape") or () for shape in entry.values()]


def _operations(op_type: str, inputs: list[list[int]], outputs: list[list[int]]) -> int:
    """A multiplication and an addition for each term of each output element. Packed weights are not among the
    inputs.
    """
    if not inputs or not outputs or not inputs[0] or not math.prod(outputs[0]):
        return 0
    left, result, terms = inputs[0], outputs[0], 0
    if "Gemm" in op_type:
        terms = math.prod(left) // result[0]
    elif "MatMul" in op_type:
        transposed = op_type == "FusedMatMul" and len(left) > 1 < len(result) and left[-2] != result[-2]
        terms = left[-2 if transposed else -1]
    elif "Conv" in op_type and (weights := next((each for each in inputs[1:] if len(each) == len(left)), None)):
        result, terms = left if "Transpose" in op_type else result, math.prod(weights[1:])
    return 2 * math.prod(result) * terms


def _own_times(run: list[Event]) -> Iterator[tuple[Event, int]]:
    """Microseconds without those of a node's subgraphs. Events are written as they end, so a parent follows its
    body.
    """
    open_parents: dict[int, list[list[Any]]] = {}
    entries: list[list[Any]] = []
    for event in reversed(run):
        parents = open_parents.setdefault(event["tid"], [])
        while parents and (event["ts"] < parents[-1][0]["ts"] or event["ts"] + event["dur"] <= parents[-1][0]["ts"]):
            parents.pop()
        if parents:
            parents[-1][1] -= event["dur"]
        entries.append([event, event["dur"]])
        if event["args"]["op_name"] in _CONTROL_FLOW:
            parents.append(entries[-1])
    return ((event, max(0, own)) for event, own in entries)


def node_times(path: str, timed_runs: Container[int]) -> list[NodeTime]:
    """Totals over the runs with these numbers, counted from the session's first."""
    nodes, run, number = dict[tuple[str, str], NodeTime](), list[Event](), 0
    for event in read_events(path):
        if event["name"].endswith(_KERNEL):
            run.append(event)
        elif event["name"] == "model_run":
            for kernel, own_us in _own_times(run) if number in timed_runs else ():
                key, inputs, outputs = (
                    (kernel["name"].removesuffix(_KERNEL), kernel["args"]["op_name"]),
                    _shapes(kernel, "input"),
                    _shapes(kernel, "output"),
                )
                if key not in nodes:
                    provider = short_name(kernel["args"].get("provider", ""))
                    nodes[key] = NodeTime(
                        name=key[0], op_type=key[1], provider=provider, inputs=inputs[:3], outputs=outputs[:1]
                    )
                nodes[key].total_ns += own_us * 1000
                nodes[key].calls += 1
                nodes[key].operations += _operations(key[1], inputs, outputs)
            run, number = [], number + 1
    if run:
        raise RuntimeFailure(
            "One run makes more events than the runtime's profiler holds. Try smaller inputs or fewer loop turns."
        )
    return list(nodes.values())
