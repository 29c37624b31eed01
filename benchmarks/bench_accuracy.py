"""What it costs to score answers."""

import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import ortperf
from benchmarks.bench_outputs import SENTENCES, minilm_files, plain_loop_s, real_sentences
from benchmarks.harness import Figure, paired_ratio


def _scoring_s(models: list[str], text: Path) -> float:
    """All of the command but the search for culprits, which bench_culprits.py times."""
    start_s = time.perf_counter()
    with mock.patch("ortperf.studies.accuracy.measure.with_culprits", lambda context, measurement: measurement):
        quality = ortperf.accuracy(*models, inputs=text).summary.cases[1].quality
    assert quality.examples == SENTENCES
    return time.perf_counter() - start_s


def figures(folder: Path) -> Iterator[Figure]:
    models = minilm_files()
    sentences = real_sentences(SENTENCES)
    text = folder / "sentences.txt"
    text.write_text("\n".join(sentences))
    ratio = paired_ratio(lambda: _scoring_s(models, text), lambda: plain_loop_s(models, sentences), 7)
    yield Figure(f"MiniLM and its int8 copy on {SENTENCES} sentences: scoring / a plain Python loop", ratio, most=1.3)
