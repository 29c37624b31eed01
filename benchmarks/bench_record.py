"""What the hook costs a program, and what RapidOCR gains from record, optimize and --swap."""

import json
import subprocess
import sys
import venv
from collections.abc import Iterator
from pathlib import Path

import zoo
from PIL import Image, ImageDraw, ImageFont

import ortperf
from benchmarks.bench_optimize import OCR_WHEEL
from benchmarks.harness import Figure, paired_ratio

_LINES_ON_PAGE = 16
_PAGES = 3
_PAIRS = 21  # One run of the program can be a fifth off.

# It writes the time of a call in its quickest stretch, and how far its memory rose after the first tenth.
_CALLER = """
import json, resource, sys, time, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
feed = {"X": numpy.zeros((10, 10), "float32")}
stretches = []
for _ in range(100):
    start = time.perf_counter()
    for _ in range(10_000):
        session.run(None, feed)
    stretches.append(((time.perf_counter() - start) * 100, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
json.dump([min(stretches)[0], stretches[-1][1] - stretches[10][1]], open(sys.argv[2], "w"))
"""
# It writes the text that it read, and the seconds since its first line.
_READER = """
import json, sys, time
start = time.perf_counter()
from rapidocr_onnxruntime import RapidOCR
read = RapidOCR()
lines = [text for page in sys.argv[2:] for _, text, _ in read(page)[0]]
json.dump([time.perf_counter() - start, lines], open(sys.argv[1], "w"))
"""


def _calls(folder: Path) -> Iterator[Figure]:
    written = folder / "calls.json"
    command = [sys.executable, "-c", _CALLER, zoo.save(zoo.add(), folder / "add.onnx"), written]
    subprocess.run(command, check=True)
    plain_us, _ = json.loads(written.read_text())
    (model,) = ortperf.record(command, into=folder / "calls").summary.recording.models
    recorded_us, growth_kib = json.loads(written.read_text())
    yield Figure("microseconds that the hook adds to a call", recorded_us - plain_us, most=10)
    yield Figure("calls counted, of a million", model.calls, least=10**6, most=10**6)
    yield Figure("MB that the program grows by over those", growth_kib / 1000, most=1)


def _pages(folder: Path) -> Iterator[Path]:
    sentences = (Path(__file__).parents[1] / "examples/sentences.txt").read_text().splitlines()
    for page in range(_PAGES):
        picture = Image.new("RGB", (1100, 800), "white")
        for place, line in enumerate(sentences[page * _LINES_ON_PAGE :][:_LINES_ON_PAGE]):
            ImageDraw.Draw(picture).text((30, 20 + 46 * place), line[:60], "black", ImageFont.load_default(30))
        picture.save(folder / f"page{page}.jpg")
        yield folder / f"page{page}.jpg"


def _ocr_python(folder: Path) -> Path:
    """An environment without ortperf."""
    venv.create(folder / "ocr", with_pip=True)
    python = folder / "ocr/bin/python"
    for words in ["install", OCR_WHEEL], ["uninstall", "-y", "opencv-python"], ["install", "opencv-python-headless"]:
        subprocess.run([python, "-m", "pip", *words], check=True, capture_output=True)
    return python


def _ocr(folder: Path) -> Iterator[Figure]:
    written = folder / "read.json"
    command = [_ocr_python(folder), "-c", _READER, written, *_pages(folder)]
    recording = folder / "recording"
    texts = []

    def seconds(is_recorded: bool = True, **options: object) -> float:
        ortperf.record(command, into=recording, **options) if is_recorded else subprocess.run(command, check=True)
        took_s, lines = json.loads(written.read_text())
        texts.append(lines)
        return took_s

    yield Figure(
        "RapidOCR: its time with the hook / without", paired_ratio(seconds, lambda: seconds(False), _PAIRS), 1.05
    )
    swaps = {}
    for model in ortperf.record(command, into=recording).summary.recording.models:
        faster = folder / f"{model.name}.fast.onnx"
        ortperf.optimize(model.path, inputs=recording / model.name, output=faster)
        swaps |= {model.path: faster} if faster.exists() else {}
    speed = paired_ratio(seconds, lambda: seconds(swap=swaps), _PAIRS)
    yield Figure(f"RapidOCR with {len(swaps)} models optimised: its speed / that before", speed, least=1.4)
    yield Figure(
        f"  runs that read other text than the first's {len(texts[0])} lines", len(texts) - texts.count(texts[0]), 0
    )


def figures(folder: Path) -> Iterator[Figure]:
    yield from _calls(folder)
    yield from _ocr(folder)
