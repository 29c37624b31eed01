"""Generated inputs against real ones, and what working them out costs for a large model."""

import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zoo
from driving import BIN
from huggingface_hub import hf_hub_download
from PIL import Image

import ortperf
from benchmarks.harness import Figure, paired_ratio, peak_bytes, wall_s
from ortperf.schema import limits

TEXT = "the team measured how long the model takes to answer a short question on a busy machine , and wrote it down ."
PHONEMES = "ðə tˈiːm mˈɛʒɚd hˌaʊ lˈɔŋ ðə mˈɑːdəl tˈeɪks tʊ ˈænsɚ ɐ ʃˈɔːɹt kwˈɛstʃən."  # noqa: RUF001


def _ratio(model: str, real: dict[str, np.ndarray], dims: dict[str, int], pairs: int) -> float:
    def median_s(**options: object) -> float:
        result = ortperf.run(model, threads=1, runs=1, max_time=3, **options)
        return result.summary.cases[0].latency_s.median.value

    return paired_ratio(lambda: median_s(dims=dims), lambda: median_s(inputs=real), pairs)


def _large_folder(folder: Path) -> Iterator[Figure]:
    model = zoo.save(zoo.add("1, 3, 224, 224"), folder / "seeing.onnx")
    picture = io.BytesIO()
    Image.new("RGB", (32, 32)).save(picture, "png")
    (folder / "pictures").mkdir()
    for number in range(100_000):
        (folder / "pictures" / f"{number}.png").write_bytes(picture.getvalue())
    command = BIN / "ortperf", "inputs", model, "--inputs", folder / "pictures"
    yield Figure("100,000 pictures: seconds to sample and prepare them", wall_s(*command))
    yield Figure("  peak memory / the limit on prepared data", peak_bytes(*command) / limits.PREPARED_BYTES, most=2)


def figures(folder: Path) -> Iterator[Figure]:
    tokenizer = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    vocabulary = json.loads(tokenizer.read_bytes())["model"]["vocab"]
    tokens = np.array([[vocabulary[word] for word in ["[CLS]", *(TEXT.split() * 8)[:126], "[SEP]"]]])
    text = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    yield Figure("MiniLM: generated / real text", _ratio(zoo.MINILM, text, {}, 11), least=0.9, most=1.1)

    voice = Path(hf_hub_download("rhasspy/piper-voices", zoo.PIPER.split("/", 4)[4] + ".json"))
    numbers = json.loads(voice.read_bytes())["phoneme_id_map"]
    ids = [numbers[each][0] for each in "^_" + "_".join(PHONEMES) + "_$"]
    spoken = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0.667, 1, 0.8])}
    yield Figure(
        "Piper: generated / real phonemes", _ratio(zoo.PIPER, spoken, {"phonemes": len(ids)}, 3), least=0.5, most=2
    )

    yield from _large_folder(folder)

    graph = "(int64[N, S] a) => (float[N, S, 1024] y) { e = Gather(t, a) y = MatMul(e, w) }"
    large = zoo.save(
        zoo.parse(graph, t=np.ones((158_000, 1024), np.float32), w=zoo.floats(1024, 1024)), folder / "l.onnx"
    )
    command, bare = (BIN / "ortperf", "inputs", large), (sys.executable, "-c", "import ortperf.cli.output")
    yield Figure(
        "650 MB model: seconds that 'ortperf inputs' adds to start-up",
        min(wall_s(*command) - wall_s(*bare) for _ in range(3)),
        most=1,
    )
    yield Figure("650 MB model: MB that it adds", (peak_bytes(*command) - peak_bytes(*bare)) / 1e6, most=150)
