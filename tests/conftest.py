import os
import runpy
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import zoo

import ortperf as library
from ortperf.inputs.source import gather
from ortperf.model.load import read_model
from ortperf.schema.options import InputOptions, SequenceOptions

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


@pytest.fixture
def add(tmp_path):
    return zoo.save(zoo.add(), tmp_path / "add.onnx")


@pytest.fixture
def chain(tmp_path):
    return zoo.save(zoo.chain(4), tmp_path / "chain.onnx")


@pytest.fixture
def simulate(monkeypatch):
    """Gives a function that takes a `fakes.World`, on whose processes and clock whole studies then run."""
    from ortperf.engine.host import describe_machine

    machine = describe_machine()
    monkeypatch.setattr("ortperf.engine.timing.round.describe_machine", lambda: machine)

    monkeypatch.setattr("ortperf.engine.evaluate.describe_machine", lambda: machine)
    monkeypatch.setattr("ortperf.engine.output_check.describe_machine", lambda: machine)

    def install(world):
        monkeypatch.setattr("ortperf.planning.context.Context.clock", staticmethod(lambda: world.now))
        monkeypatch.setattr("ortperf.planning.context.Context.start_runner", staticmethod(world.start_runner))

    return install


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("ORTPERF_CORPUS")
    if not folder or not Path(folder).is_dir():
        pytest.skip("ORTPERF_CORPUS does not name the folder of outside models and operator tests")
    return Path(folder)


def _tool(pattern):
    found = list((Path(__file__).parent.parent / ".tools").glob(pattern))
    if not found:
        pytest.skip("needs 'make .tools/installed'")
    return found[0]


@pytest.fixture
def header():
    return _tool("headers/include/**/onnxruntime_c_api.h")


@pytest.fixture
def vulkan(monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", str(_tool("vulkan/share/vulkan/icd.d/lvp*")))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(_tool("vulkan/lib")))
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")


@pytest.fixture
def ci_tools(monkeypatch):
    """Puts git-lfs, actionlint and shellcheck on the path."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{_tool('ci/bin')}")


@pytest.fixture
def build(corpus, tmp_path, monkeypatch):
    """Gives a function that builds one of the outside cases in the current folder."""
    monkeypatch.chdir(tmp_path)
    files = [runpy.run_path(corpus / "cases" / name) for name in ("wrong_outputs.py", "traps.py")]
    return lambda name: (files[0]["CASES"] | files[1]["CASES"])[name](tmp_path)


@pytest.fixture
def prepare(tmp_path):
    """The Workload and the data sets that a model gets from a path. The runtime has run each."""

    def read(model, name, hop=None, **options):
        path = zoo.save(model, tmp_path / "m.onnx")
        options = InputOptions(inputs=str(tmp_path / name), **options)
        workload, sets, _, _ = next(gather(read_model(path, path), options, sequence=SequenceOptions(hop=hop)))
        session = library.Session(path)
        for values in sets:
            session.run(values)
        return workload, sets

    return read
