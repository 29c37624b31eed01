"""The profile's shares against a known split, and what profiles and pages cost."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zoo
from driving import BIN

import ortperf
from benchmarks.harness import Figure, peak_bytes, wall_s


def figures(folder: Path) -> Iterator[Figure]:
    split = zoo.chain(4, 512, "128")
    for layer, node in enumerate(split.graph.node):
        node.name = f"/{'quarter' if layer < 2 else 'rest'}/{node.op_type}{layer}"
    modules = ortperf.profile(zoo.save(split, folder / "s.onnx"), threads=1, max_time=4).summary.cases[0].modules
    yield Figure("points off a known split of 75% to 25%", 100 * abs(modules[0].share - 0.75), most=5)
    yield Figure("seconds for MiniLM's profile", wall_s(BIN / "ortperf", "profile", zoo.MINILM), most=10)

    command = BIN / "ortperf", "profile", zoo.save(zoo.chain(1000, 8), folder / "n.onnx"), "--json", folder / "n.json"
    yield Figure("2,000 nodes: seconds", wall_s(*command), most=20)
    parent = peak_bytes(*command)
    workers = sum(
        max(each.peak_rss_bytes for each in case) for case in ortperf.Result.load(folder / "n.json").by_case()[:2]
    )
    yield Figure("2,000 nodes: MB, the parent and both workers together", (parent + workers) / 1e6, most=500)

    result = ortperf.run(zoo.save(zoo.add(), folder / "a.onnx"), runs=1_000_000, threads=1)
    for block in (block for each in result.replicates for block in each.blocks):
        block.samples_ns = np.resize(block.samples_ns, block.count).tolist()  # As if nothing had been thinned.
    result.save(folder / "million.json")
    yield Figure(
        "seconds for the page of a million samples",
        wall_s(BIN / "ortperf", "show", folder / "million.json", "--html", folder / "m.html"),
        most=5,
    )
    yield Figure("MB of that page", (folder / "m.html").stat().st_size / 1e6, most=2)
