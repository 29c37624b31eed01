"""How often the search for culprits names a planted error first, and what the search costs."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import psutil
import zoo
from onnx import numpy_helper

from benchmarks.harness import Figure
from ortperf.model.load import locate_model
from ortperf.planning.cases import case_specs, cases_on_shared_inputs
from ortperf.planning.context import Context
from ortperf.planning.explanation import explain
from ortperf.studies.catalog import COMPARE
from ortperf.studies.request import read_options

ROOT = Path(__file__).parents[1]
LAYERS = 10
NOISE = 0.1  # Of the spread of a layer's weights.
POLL_S = 0.05


def search_alone(model: object) -> tuple[str, float, int]:
    """In a fresh process: the first culprit, the seconds, and the most memory of the process and its workers."""
    start_s, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", __name__, str(model)]
    path = os.pathsep.join(filter(None, sys.path))
    process = psutil.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=os.environ | {"PYTHONPATH": path})
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        time.sleep(POLL_S)
    return process.communicate()[0].strip(), time.perf_counter() - start_s, peak


def planted_errors(path: Path) -> Iterator[str]:
    """Saves MiniLM with noise in one random layer after another, and yields that layer's name."""
    model = onnx.load(locate_model(zoo.MINILM))
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    rng = np.random.default_rng(0)
    for index in rng.choice(len(layers), LAYERS, replace=False):
        tensor = weights[layers[index].input[1]]
        weight = numpy_helper.to_array(tensor)
        tensor.raw_data = (weight + rng.normal(0, NOISE * weight.std(), weight.shape)).astype(np.float32).tobytes()
        onnx.save(model, path)
        tensor.raw_data = weight.tobytes()
        yield layers[index].name


def figures(folder: Path) -> Iterator[Figure]:
    path = folder / "planted.onnx"
    searches = {layer: search_alone(path) for layer in planted_errors(path)}
    found = sum(first == layer for layer, (first, _, _) in searches.items())
    yield Figure(f"MiniLM: planted errors that are named first, of {LAYERS}", found, least=LAYERS - 1)
    yield Figure("MiniLM, planted error: the longest search (s)", max(one[1] for one in searches.values()), most=60)
    yield Figure("MiniLM, planted error: most memory (GB)", max(one[2] for one in searches.values()) / 1e9, most=1.5)
    first, seconds, peak = search_alone(zoo.MINILM_INT8)
    assert first
    yield Figure("MiniLM against its int8 copy: the search (s)", seconds, most=60)
    yield Figure("MiniLM against its int8 copy: most memory (GB)", peak / 1e9, most=1.5)


if __name__ == "__main__":
    options = read_options(COMPARE, {"inputs": str(ROOT / "examples/sentences.txt"), "threads": 1})
    with Context(options, [zoo.MINILM, sys.argv[1]]) as context:
        base, case = cases_on_shared_inputs(context.preparer, case_specs(context.models, options))
        culprits = explain(context, base, case, differs=True, worst_sets=[]).culprits
    print(culprits[0].node if culprits else "")
