"""Finding a model and all its files: in folders, in the Hub's cache, and on a stand-in for the Hub."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import onnx
import onnxruntime
import pytest
import zoo
from driving import ortperf
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

import ortperf as library
from ortperf.errors import ModelError
from ortperf.model.hub import HubPath, parse_uri
from ortperf.model.load import read_model

COMMIT = "c" * 40


@pytest.fixture
def snapshot(tmp_path):
    """A model with external data in a cache whose files the Hub's own library has moved to its shared store."""
    cache = tmp_path / "hub"
    repository = cache / "models--o--r"
    zoo.save(zoo.chain(1), repository / "blobs" / "m.onnx", save_as_external_data=True, location="w.bin")
    folder = repository / "snapshots" / COMMIT
    folder.mkdir(parents=True)
    for name, digit in (("m.onnx", "a"), ("w.bin", "b")):
        blob = repository / "blobs" / name
        size = blob.stat().st_size
        assert publish_blob_to_shared_store(
            blob_path=str(blob), xet_hash=digit * 64, cache_dir=cache, expected_size=size
        )
        (folder / name).symlink_to(f"../../blobs/{name}")
    return folder


def test_external_data_in_the_hubs_shared_store(snapshot, tmp_path):
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "ORTPERF_CACHE": str(tmp_path / "ours")}
    for source in (f"hf://o/r@{COMMIT}/m.onnx", snapshot):
        ortperf("run", source, "--runs", 1, env=environment | {"HF_HUB_OFFLINE": "1"})


def test_a_link_that_leaves_the_cache_is_refused(snapshot, tmp_path):
    (tmp_path / "w.bin").write_bytes((snapshot / "w.bin").read_bytes())
    (snapshot / "w.bin").unlink()
    (snapshot / "w.bin").symlink_to(tmp_path / "w.bin")
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub")}
    assert "links outside" in ortperf("run", snapshot, code=1, env=environment).stderr


def test_a_folder_that_is_only_named_like_the_cache_opens_nothing_around_it(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTPERF_CACHE", str(tmp_path / "ours"))
    folder = tmp_path / "x--y" / "snapshots"
    model = zoo.save(zoo.chain(1), folder / "m.onnx", save_as_external_data=True, location="w.bin")
    assert read_model("m", folder / "m.onnx").file.external_files == ["w.bin"]
    (folder / "w.bin").rename(tmp_path / "private.bin")
    (folder / "w.bin").symlink_to("../../private.bin")
    with pytest.raises(ModelError, match="links outside"):
        library.run(model, runs=1)


def test_a_download_to_another_cache_is_told_the_cure(snapshot, tmp_path):
    assert f"cache_dir={tmp_path / 'hub'}, set HF_HUB_CACHE" in ortperf("run", snapshot, code=1).stderr


FIND_CACHE = """
import sys
from pathlib import Path
from ortperf.model.hub import cache_around

model = Path(sys.argv[1], "models--o--r/snapshots/c/m.onnx")
found = cache_around(model)
assert "huggingface_hub" not in sys.modules
from huggingface_hub import constants
assert found == cache_around(model) == Path(constants.HF_HUB_CACHE).resolve()
"""


@pytest.mark.parametrize(
    ("settings", "cache"),
    [
        ({}, ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "$HOME/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HUGGINGFACE_HUB_CACHE": "~/old"}, "old"),
        ({"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "~/link"}, "link"),
    ],
)
def test_the_cache_is_where_the_hubs_library_has_it(settings, cache, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to("disk")
    others = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING", "XDG_"))}
    environment = others | {"HOME": str(tmp_path)} | settings
    subprocess.run([sys.executable, "-c", FIND_CACHE, tmp_path / cache], env=environment, check=True)


@pytest.mark.parametrize(
    ("uri", "revision"),
    [
        ("hf://o/r@refs/pr/1/a/m.onnx", "refs/pr/1"),
        ("hf://o/r@rel%2Fv1/a/m.onnx", "rel/v1"),
        ("hf://models/o/r/a/m.onnx", None),
    ],
)
def test_every_form_of_address(uri, revision):
    assert parse_uri(uri) == HubPath("model", "o/r", revision, "a/m.onnx")


class EmptyHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()

    do_GET = do_HEAD


def test_a_missing_file_is_called_that(tmp_path):
    with HTTPServer(("127.0.0.1", 0), EmptyHub) as server:
        threading.Thread(target=server.serve_forever).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
        done = ortperf("run", "hf://o/r/m.onnx", code=None, env=os.environ | settings)
        server.shutdown()
    assert "o/r has no file m.onnx" in done.stderr


def test_a_compiled_binary_and_a_sparse_constant_are_external_data(tmp_path):
    model = zoo.add()
    values = onnx.numpy_helper.from_array(zoo.floats(2), "values")
    onnx.external_data_helper.set_external_data(values, "sparse.bin")
    sparse = onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(np.array([0, 1])), [4])
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    model.graph.node.append(onnx.helper.make_node("EPContext", ["X"], ["e"], embed_mode=0, ep_cache_context="ep.bin"))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    for name in ("sparse.bin", "ep.bin"):
        (tmp_path / name).write_bytes(bytes(8))
    assert read_model("m", tmp_path / "m.onnx").file.external_files == ["ep.bin", "sparse.bin"]


def test_an_ort_file_in_upper_case(add, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    onnxruntime.InferenceSession(add, options)
    (tmp_path / "only").mkdir()
    (tmp_path / "m.ort").rename(tmp_path / "only" / "model.ORT")
    assert library.run(tmp_path / "only", runs=1).summary.cases[0].runs == 1


def test_the_model_taken_from_a_folder_of_two_is_named(tmp_path):
    for name in ("model.onnx", "model_int8.onnx"):
        zoo.save(zoo.add(), tmp_path / name)
    assert (
        f"Using model.onnx in {tmp_path}, which also holds model_int8.onnx."
        in library.run(tmp_path, runs=1).summary.notes
    )
