"""Quantises a classifier with NNCF's accuracy control, in any Python that has nncf, onnxruntime and tokenizers.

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


def accuracy(model, examples) -> float:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return float(np.mean([session.run(None, feed)[0].argmax() == label for feed, label in examples]))


def main(folder: str, reviews: str, target: str) -> None:
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    examples = []
    for row in csv.DictReader(Path(reviews).read_text().splitlines()):
        tokens = np.array([tokenizer.encode(row["text"]).ids])
        examples.append(({"input_ids": tokens, "attention_mask": np.ones_like(tokens)}, int(row["label"])))
    data = nncf.Dataset(examples, lambda example: example[0])
    model = nncf.quantize_with_accuracy_control(
        onnx.load(f"{folder}/model.onnx"), data, data, accuracy, max_drop=0.01, model_type=nncf.ModelType.TRANSFORMER
    )
    onnx.save(model, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
