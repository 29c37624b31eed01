"""What it costs to check the outputs of every data set."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
import zoo
from driving import BIN
from huggingface_hub import hf_hub_download

import ortperf
from benchmarks.harness import Figure, paired_ratio, peak_bytes, wall_s
from ortperf.inputs.tokenizer import Tokenizer

SENTENCES = 400
FEW_SETS, MANY_SETS = 2_000, 20_000
REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def real_sentences(count: int) -> list[str]:
    """From the language reference that comes with Python."""
    prose = " ".join(" ".join(topics.values()).split())
    found = re.findall(r"(?<=\. )[A-Z][a-z]+(?: [A-Za-z,-]+){5,40}\.", prose)
    return list(dict.fromkeys(found))[:count]


def plain_loop_s(models: list[str], sentences: list[str]) -> float:
    """Loads both models, and runs each once on each sentence. Nothing is compared."""
    start_s = time.perf_counter()
    tokenizer = Tokenizer(Path(hf_hub_download(REPOSITORY, "tokenizer.json", local_files_only=True)))
    sessions = [onnxruntime.InferenceSession(model) for model in models]
    feeds = []
    for sentence in sentences:
        tokens = np.array([tokenizer.tokens(sentence)])
        feeds.append({"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens})
    for session in sessions:  # One after the other, so that neither spins beside the other.
        for feed in feeds:
            session.run(None, feed)
    return time.perf_counter() - start_s


def _beyond_timing_s(models: list[object], **options: object) -> float:
    """All of a comparison but its rounds: reading the data, the pass over the outputs, and the summary."""
    start_s = time.perf_counter()
    result = ortperf.compare(*models, min_cosine=0.5, **options)
    (comparison,) = result.summary.comparisons
    elapsed_s = time.perf_counter() - start_s
    assert comparison.checked_all and result.exit_code == 0, result
    rounds_ns = {replicate.round: replicate.round_ns for replicate in result.replicates}
    return elapsed_s - sum(rounds_ns.values()) / 1e9


def minilm_files() -> list[str]:
    hf_hub_download(REPOSITORY, "tokenizer.json")
    return [hf_hub_download(REPOSITORY, f"onnx/{name}.onnx") for name in ("model", "model_quantized")]


def _real_model(folder: Path) -> Iterator[Figure]:
    models = minilm_files()
    sentences = real_sentences(SENTENCES)
    text = folder / "sentences.txt"
    text.write_text("\n".join(sentences))

    saved = folder / "result.json"
    wall_s(BIN / "ortperf", "compare", *models, "--inputs", text, "--min-cosine", 0.5, "--max-time", 1, "--json", saved)
    checked = ortperf.Result.load(saved).summary.comparisons[0].sets_checked
    yield Figure("MiniLM and its int8 copy: sentences checked with --max-time 1", checked, least=SENTENCES)
    ratio = paired_ratio(
        lambda: _beyond_timing_s(models, inputs=text, max_time=2), lambda: plain_loop_s(models, sentences), 7
    )
    yield Figure("  time beyond timing / a plain Python loop", ratio, most=1.3)


def _many_sets(folder: Path) -> Iterator[Figure]:
    models = [zoo.save(zoo.scaled(factor), folder / f"{factor}.onnx") for factor in (1, 1.001)]
    few, many = (zoo.save_rows(folder / f"{count}.csv", count) for count in (FEW_SETS, MANY_SETS))
    ratio = paired_ratio(
        lambda: _beyond_timing_s(models, inputs=many, max_time=1),
        lambda: _beyond_timing_s(models, inputs=few, max_time=1),
        5,
    )
    yield Figure(f"Time beyond timing: {MANY_SETS:,} small data sets / {FEW_SETS:,}", ratio, most=12)
    for table, count in ((few, FEW_SETS), (many, MANY_SETS)):
        command = BIN / "ortperf", "compare", *models, "--max-time", 1, "--inputs", table
        sampled_bytes = peak_bytes(*command)
        yield Figure(f"{count:,} data sets: peak MB with a sample checked", sampled_bytes / 1e6)
        yield Figure("  MB that checking all adds", (peak_bytes(*command, "--min-cosine", 0.5) - sampled_bytes) / 1e6)


def figures(folder: Path) -> Iterator[Figure]:
    yield from _real_model(folder)
    yield from _many_sets(folder)
