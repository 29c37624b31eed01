"""Quantises a classifier with NNCF's accuracy control, in a Python that has nncf, onnxruntime and tokenizers<1.

Usage: python nncf_yardstick.py FOLDER REVIEWS.csv TARGET.onnx
"""

import csv
import os
import sys
from pathlib import Path

os.environ["NNCF_CI"] = "1"  # This turns its telemetry off.

import nncf
import numpy as np
import onnx
import onnxruntime
from tokenizers import Tokenizer


class Accuracy:
    """NNCF asks about one example at a time, so the session of the last model is kept."""

    model = None

    def __call__(self, model, examples) -> float:
        if model is not self.model:
            self.model, self.session = model, onnxruntime.InferenceSession(model.SerializeToString())
        return float(np.mean([self.session.run(None, feed)[0].argmax() == label for feed, label in examples]))


def main(folder: str, reviews: str, target: str) -> None:
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    examples = []
    for row in csv.DictReader(Path(reviews).read_text().splitlines()):
        tokens = np.array([tokenizer.encode(row["text"]).ids])
        examples.append(({"input_ids": tokens, "attention_mask": np.ones_like(tokens)}, int(row["label"])))
    data = nncf.Dataset(examples, lambda example: example[0])
    model = nncf.quantize_with_accuracy_control(
        onnx.load(f"{folder}/model.onnx"), data, data, Accuracy(), max_drop=0.01, model_type=nncf.ModelType.TRANSFORMER
    )
    onnx.save(model, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
