"""The ONNX project's operator tests, through the data reader, the runtime layer and the output check."""

import csv
import random
import tarfile

import numpy as np
import pytest
from driving import ortperf

from ortperf import OrtperfError
from ortperf.analysis.outputs.differences import difference
from ortperf.inputs.files.test_data import read_set
from ortperf.inputs.source import gather
from ortperf.model.graph import Graph, Tensor
from ortperf.model.load import read_model
from ortperf.model.shapes.inference import DryRun
from ortperf.runtime.api import load_api
from ortperf.runtime.arrays import from_raw, to_raw
from ortperf.runtime.libraries import find_library
from ortperf.runtime.native_session import NativeSession
from ortperf.schema.options import InputOptions, SessionOptions, Tolerance

pytestmark = pytest.mark.slow

# Folders that cannot run, with words from the reason.
REASONS = {
    "test_loop13_seq": "empty sequence",  # The C API cannot create one.
    "test_convinteger_with_padding": "Non per-tensor quantization",  # The runtime's kernel lacks it.
    "test_attention_4d_diff_heads_mask4d_padded_kv": "total_sequence_length",  # Its kernel refuses a padded cache.
}
# Our outcomes that are right, by the outcome with the runtime's Python binding.
ALLOWED_OUTCOMES = {"match": ["match"], "loads": ["match"], "differs": ["match", "differs"], "refused": ["refused"]}


@pytest.fixture(scope="module")
def folders(corpus, tmp_path_factory):
    """Each test's folder, and its outcome with the runtime's Python binding."""
    root = tmp_path_factory.mktemp("node")
    with tarfile.open(corpus / "onnx-node-tests/node.tar.xz") as archive:
        archive.extractall(root, filter="data")
    with (corpus / "onnx-node-tests/with-python-binding.csv").open() as file:
        return {root / "node" / row["test"]: row["outcome"] for row in csv.DictReader(file)}


def outcome(folder):
    """One of refused, fails, differs and match. All but the last are followed by a colon and the reason."""
    try:
        model = read_model(folder, folder / "model.onnx")
        session = NativeSession(load_api(find_library()), model.file.path, SessionOptions(threads=1))
    except OrtperfError as error:
        return f"refused: {error}"
    try:
        data = next(gather(model, InputOptions()))
        for inputs, expected in zip(data.sets, data.expected, strict=True):
            outputs = session.run({name: to_raw(value) for name, value in inputs.items()}, list(expected))
            for raw, wanted in zip(outputs, expected.values(), strict=True):
                found = difference(from_raw(raw), wanted, Tolerance(atol=1e-3, rtol=1e-3))
                if found.exceeded:
                    return f"differs: {found.mismatch or found.worst}"
    except OrtperfError as error:
        return f"fails: {error}"
    return "match"


def folders_with(folders, wanted_outcome):
    return [folder for folder, found in folders.items() if found == wanted_outcome and folder.name not in REASONS]


def test_every_folder(folders):
    surprises = {}
    for folder, with_python in folders.items():
        ours = outcome(folder)
        is_allowed = ours.partition(":")[0] in ALLOWED_OUTCOMES[with_python]
        is_explained = folder.name in REASONS and REASONS[folder.name] in ours
        if not is_allowed and not is_explained:
            surprises[folder.name] = f"{with_python} -> {ours[:200]}"
    assert not surprises, "\n".join(f"{name}: {text}" for name, text in surprises.items())


def test_a_sample_through_the_command(folders):
    for kind, code in (("match", 0), ("loads", 0), ("refused", 1)):
        for folder in random.Random(0).sample(folders_with(folders, kind), 5):
            ortperf("run", folder, "--runs", 1, code=code)
    ortperf("run", next(folder for folder in folders if folder.name == "test_training_dropout"), "--runs", 1, code=4)


def test_the_dry_run_never_contradicts_the_runtime(folders):
    """On real inputs it finds no conflict, and each shape that it works out is the expected one."""
    wrong = []
    models_with_known_shapes = 0
    for folder in folders_with(folders, "match"):
        model = read_model(folder, folder / "model.onnx")
        data = read_set(folder / "test_data_set_0", model)
        arrays = {name: value for name, value in data.inputs.items() if isinstance(value, np.ndarray)}
        run = DryRun(Graph(model.proto), {name: Tensor(value.shape, value) for name, value in arrays.items()})
        shapes = [
            (run.known[name].shape, value.shape)
            for name, value in data.expected.items()
            if isinstance(value, np.ndarray) and run.known.get(name, Tensor()).shape is not None
        ]
        if shapes:
            models_with_known_shapes += 1
        if run.conflict or any(ours != theirs for ours, theirs in shapes):
            wrong.append(folder.name)
    assert not wrong
    assert models_with_known_shapes > 900
