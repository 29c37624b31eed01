"""A token's time and the peak memory, beside onnxruntime-genai and a Python loop. All use one thread.

INT4_MODEL names a folder from genai's builder, and FLOAT_MODEL the same model from Optimum. ORTPERF_CORPUS names the
folder that holds generators/qwen2-genai. A part whose variable is not set is left out.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import ortperf
from benchmarks.harness import Figure

PAIRS = 7
TINY_PAIRS = 31  # These timings are short, so a change in the machine's speed can double one side of a pair.
PEERS = Path(__file__).with_name("generate_peers.py")


def _ours(folder: str, prompt: int, tokens: int, generations: int) -> tuple[float, float]:
    """With --greedy, since the others pick tokens too. One process, as they have."""
    result = ortperf.generate(folder, prompt=prompt, tokens=tokens, threads=1, greedy=True, runs=generations)
    (case,) = result.summary.cases
    return case.generation.token_s.value, case.peak_rss_bytes.value


def _peer(name: str, folder: str, prompt: int, tokens: int, generations: int) -> tuple[float, float]:
    command = [sys.executable, PEERS, name, folder, prompt, tokens, generations]
    return tuple(json.loads(subprocess.check_output(list(map(str, command)))))


def _beside_peers(
    name: str, folder: str, prompt: int, tokens: int, generations: int, pairs: int, most: float
) -> Iterator[Figure]:
    sides = {"ours": _ours, "genai": partial(_peer, "genai"), "python": partial(_peer, "python")}
    rounds = []
    for turn in range(pairs):
        order = list(sides)[:: 1 if turn % 2 else -1]
        rounds.append({side: sides[side](folder, prompt, tokens, generations) for side in order})

    def ratio(other: str, figure: int) -> float:
        return median(figures["ours"][figure] / figures[other][figure] for figures in rounds)

    yield Figure(f"{name}, prompt {prompt}: a token / genai's", ratio("genai", 0), most=most)
    yield Figure("  a token / a Python loop's", ratio("python", 0))
    yield Figure("  peak memory / genai's", ratio("genai", 1), most=1.15)


def _both_verdicts(float_folder: str, int4_folder: str) -> Iterator[Figure]:
    start_s = time.perf_counter()
    (found,) = ortperf.generate(float_folder, int4_folder).summary.comparisons
    yield Figure("float32 against int4, with default options: seconds", time.perf_counter() - start_s, most=60)
    for name in ("first_token_s", "token_s"):
        entry = found.metrics[name]
        yield Figure(f"  {name}: {entry.verdict}, ±{entry.ratio.half_width:.1%}", entry.ratio.value)


def figures(folder: Path) -> Iterator[Figure]:
    if corpus := os.environ.get("ORTPERF_CORPUS"):
        tiny = f"{corpus}/generators/qwen2-genai"
        yield from _beside_peers("qwen2-genai", tiny, 128, 64, generations=50, pairs=TINY_PAIRS, most=1)
    if int4 := os.environ.get("INT4_MODEL"):
        for prompt in (128, 1024):
            yield from _beside_peers("the int4 model", int4, prompt, 32, generations=1, pairs=PAIRS, most=1.03)
        if float32 := os.environ.get("FLOAT_MODEL"):
            yield from _both_verdicts(float32, int4)
