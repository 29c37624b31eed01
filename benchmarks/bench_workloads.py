"""Comparisons with default options on real workloads: sentences of mixed lengths, and a large model.

LARGE_MODEL in the environment names an export of 500 MB or more that takes `input_ids`; without it that part is left
out. With it this takes about half an hour, and POWER_TRIALS changes that.
"""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import zoo
from driving import BIN
from huggingface_hub import hf_hub_download

import ortperf
from benchmarks.bench_compare import round_spread, single_rounds
from benchmarks.harness import MACHINE_STATES, POWER_TRIALS, Figure, machine, peak_bytes, wall_s

SENTENCES = 200
SHORTEST, LONGEST = 4, 256
TOKENS = "input_ids"
LARGE_OUTPUT_BYTES = 250_000_000


def save_sentences(folder: Path) -> Path:
    """Stretches of this project's manual, in whole words, with lengths spread evenly on a log scale."""
    tokenizer = json.loads(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")).read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    text = " ".join(page.read_text() for page in sorted(Path(__file__).parents[1].glob("docs/*.md")))
    tokens = [vocabulary[word] for word in text.lower().split() if word in vocabulary]
    rng = np.random.default_rng(0)
    sets = []
    for length in rng.permutation(np.geomspace(SHORTEST, LONGEST, SENTENCES).round().astype(int)):
        start = rng.integers(len(tokens) - length)
        ids = np.array([[vocabulary["[CLS]"], *tokens[start : start + length - 2], vocabulary["[SEP]"]]])
        sets.append({TOKENS: ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)})
    return zoo.save_npz_sets(folder / "sentences", sets)


def _first_half(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes up to the MatMul at which half of the weights of all the MatMuls have been used."""
    sizes = {tensor.name: np.prod(tensor.dims) for tensor in graph.initializer}
    used = np.cumsum([sizes.get(node.input[1], 0) if node.op_type == "MatMul" else 0 for node in graph.node])
    return list(graph.node)[: 1 + int(np.searchsorted(used, used[-1] / 2))]


def _save_with_half_again(source: Path, target: Path) -> Path:
    """A model that does 1.5 times the work: it also runs its first half a second time, on a copy of its tokens."""
    model = onnx.load(source)
    graph = model.graph
    repeated = _first_half(graph)
    copies = {TOKENS: "again/tokens"}
    graph.node.append(onnx.helper.make_node("Abs", [TOKENS], [copies[TOKENS]]))  # So that the runtime merges nothing.
    for node in repeated:
        if set(node.input) & set(copies):
            copies |= {name: f"again/{name}" for name in node.output}
            twin = graph.node.add()
            twin.CopyFrom(node)
            twin.name = f"again/{node.name}"
            twin.input[:] = [copies.get(name, name) for name in node.input]
            twin.output[:] = [copies[name] for name in node.output]
    graph.output.append(
        onnx.helper.make_tensor_value_info(copies[repeated[-1].output[0]], onnx.TensorProto.FLOAT, None)
    )
    return zoo.save(model, target)


def _verdicts(name: str, state: str, base: Path, case: Path, **options: object) -> Iterator[Figure]:
    comparisons = []
    seconds = []
    for seed in range(POWER_TRIALS):
        start_s = time.perf_counter()
        comparisons.append(ortperf.compare(base, case, seed=seed, **options).summary.comparisons[0])
        seconds.append(time.perf_counter() - start_s)
    found = sum(comparison.verdict == "slower" for comparison in comparisons)
    yield Figure(f"{state}, {name}: 1.5 times found, of {POWER_TRIALS}", found, least=POWER_TRIALS)
    yield Figure("  the median ratio", median(comparison.ratio.value for comparison in comparisons))
    yield Figure("  the lowest end of any interval", min(comparison.ratio.low or 0 for comparison in comparisons))
    yield Figure("  the median seconds", median(seconds))


def _int8_on_sentences(folder: Path, sentences: Path) -> Iterator[Figure]:
    saved = folder / "int8.json"
    command = BIN / "ortperf", "compare", zoo.MINILM, zoo.MINILM_INT8, "--inputs", sentences, "--json", saved
    wall_s(*command, "--runs", 1)  # It downloads.
    seconds = wall_s(*command)
    result = ortperf.Result.load(saved)
    found = result.summary.comparisons[0]
    samples_ns = sum(block.wall_ns for replicate in result.replicates for block in replicate.blocks)
    first_runs_ns = sum(run.latency_ns for replicate in result.replicates for run in replicate.first_runs)
    yield Figure(f"MiniLM against int8 on {SENTENCES} sentences: seconds", seconds, most=15)
    yield Figure("  the high end of the ratio's interval", found.ratio.high, most=1)
    yield Figure("  the share of the time spent on samples", samples_ns / 1e9 / seconds)
    yield Figure("  the share spent on timing first runs of shapes", first_runs_ns / 1e9 / seconds)
    yield Figure("  sets timed", found.sets_compared)
    yield Figure("  sets whose outputs were checked", found.sets_checked)


def _large_output(folder: Path) -> Figure:
    text = "(float[1] x) => (float[n] y) {{ s = {}(x) y = Expand(s, size) }}"
    size = np.array([LARGE_OUTPUT_BYTES // 4])
    models = [zoo.save(zoo.parse(text.format(op), size=size), folder / f"{op}.onnx") for op in ("Sin", "Cos")]
    peak = peak_bytes(BIN / "ortperf", "compare", *models, "--runs", 1)
    return Figure("comparing outputs of 250 MB: peak memory / the output", peak / LARGE_OUTPUT_BYTES, most=3)


def figures(folder: Path) -> Iterator[Figure]:
    sentences = save_sentences(folder)
    yield from _int8_on_sentences(folder, sentences)
    yield _large_output(folder)
    minilm = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    yield round_spread("MiniLM", single_rounds(minilm, 15, seconds=0.3), "quiet")
    workloads = [("mixed sentences", minilm, {"inputs": sentences})]
    if large := os.environ.get("LARGE_MODEL"):
        yield round_spread("the large model", single_rounds(large, 10, seconds=0.4), "quiet")
        workloads.append(("the large model", Path(large), {}))
    for name, model, options in workloads:
        slower = _save_with_half_again(model, folder / "slower.onnx")
        for state in MACHINE_STATES:
            with machine(state):
                yield from _verdicts(name, state, model, slower, **options)
