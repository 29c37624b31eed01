"""A configuration file that the Hub does not have, against one that it fails to give."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import zoo
from huggingface_hub import constants

import ortperf as library
from ortperf.errors import ModelError, OrtperfError
from ortperf.model.hub import HubPath

COMMIT = "c" * 40
MODEL = HubPath("model", "o/r", None, "onnx/m.onnx")
NO_SUCH_FILE = (404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
NO_ANSWER = (None, {})
TIMEOUT_S = 0.02


class Hub(BaseHTTPRequestHandler):
    """Serves the server's `files`, and gives its `refusal` for any other."""

    def do_HEAD(self):
        content = self.server.files.get(self.path.split("/", 5)[-1])
        found = (200, {"X-Repo-Commit": COMMIT, "ETag": f'"{abs(hash(content))}"'})
        status, headers = self.server.refusal if content is None else found
        if status is None:
            time.sleep(10 * TIMEOUT_S)
            return
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content or b"")}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content or b"")

    do_GET = do_HEAD


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {}
        server.refusal = NO_SUCH_FILE
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "*")
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)  # HF_ENDPOINT is read only on import.
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        without_waits = SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None})
        monkeypatch.setattr("huggingface_hub.utils._http.time", without_waits)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
def test_a_refusal_is_an_error_with_its_cause(hub, status):
    hub.refusal = (status, {})
    with pytest.raises(OrtperfError, match=f"config.json .*o/r.*({status}|HF_TOKEN)") as raised:
        MODEL.find_beside("config.json")
    assert not isinstance(raised.value, ModelError)  # Callers take that for a fact about the model.


def test_a_timeout_is_an_error_with_its_cause(hub, monkeypatch):
    hub.refusal = NO_ANSWER
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", TIMEOUT_S)
    monkeypatch.setattr("huggingface_hub.file_download._ETAG_RETRY_TIMEOUT", TIMEOUT_S, raising=False)
    with pytest.raises(OrtperfError, match="timed out"):
        MODEL.find_beside("config.json")


@pytest.mark.parametrize("refusal", [NO_SUCH_FILE, (404, {})], ids=["hub", "mirror"])
def test_a_file_that_the_repository_lacks_is_absent(hub, refusal):
    hub.refusal = refusal
    hub.files["config.json"] = b"{}"
    assert MODEL.find_beside("config.json").read_bytes() == b"{}"
    assert MODEL.find_beside("tokenizer.json") is None
    with pytest.raises(ModelError, match="has no file"):
        MODEL.download()


@pytest.mark.parametrize("code", ["RepoNotFound", "RevisionNotFound"])
def test_a_repository_that_has_gone_says_nothing_of_its_files(hub, code):
    hub.refusal = (404, {"X-Error-Code": code})
    with pytest.raises(OrtperfError, match=r"no (repository|revision)"):
        MODEL.find_beside("config.json")


def test_what_the_cache_knows_outlasts_an_outage(hub):
    hub.files["config.json"] = b"{}"
    before = [MODEL.find_beside(name) for name in ("config.json", "tokenizer.json")]
    hub.files.clear()
    hub.refusal = (503, {})
    assert [MODEL.find_beside(name) for name in ("config.json", "tokenizer.json")] == before


def test_a_study_stops_at_an_outage_unless_the_user_chose_to_be_offline(hub, monkeypatch):
    model = zoo.add()
    model.graph.input[0].type.tensor_type.shape.dim[-1].dim_param = "hidden_size"
    hub.files["onnx/m.onnx"] = model.SerializeToString()
    hub.refusal = (429, {})
    with pytest.raises(OrtperfError, match=r"429.*HF_HUB_OFFLINE=1"):
        library.run("hf://o/r/onnx/m.onnx", runs=1)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert MODEL.find_beside("config.json") is None
    assert library.run("hf://o/r/onnx/m.onnx", runs=1).summary.cases[0].runs == 1
