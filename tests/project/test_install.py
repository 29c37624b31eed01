"""Installs the committed project in clean environments outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def call(*words, code=0):
    environment = os.environ | {"CFLAGS": "-O0 -g0"}  # These builds are not timed.
    done = subprocess.run(list(map(str, words)), cwd="/", env=environment, capture_output=True, text=True)
    assert done.returncode == code, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout + done.stderr


def interpreter(version, folder):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]:
        if python and subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return python
    if not shutil.which("micromamba"):
        pytest.skip(f"needs Python {version}, or micromamba to fetch it")
    call("micromamba", "create", "-y", "-q", "-p", folder, "-c", "conda-forge", f"python={version}")
    return folder / "bin/python"


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call("git", "clone", "-q", ROOT, folder / "clone")
    call(sys.executable, "-m", "build", "--sdist", "--outdir", folder, folder / "clone")
    return next(folder.glob("*.tar.gz"))


# Every way compiles the same sources, so each Python and each way is tried once.
@pytest.mark.parametrize(("source", "version"), [("wheel", "3.11"), ("sdist", "3.12"), ("git", "3.13")])
def test_both_commands_measure_a_model(version, source, sdist, add, tmp_path):
    call(interpreter(version, tmp_path / "python"), "-m", "venv", tmp_path / "env")
    scripts, beside = tmp_path / "env/bin", (source, version) == ("wheel", "3.11")
    install = scripts / "pip", "install", "-q", "--no-compile"

    def runtime_files():
        return {
            path: path.stat().st_mtime_ns
            for path in tmp_path.glob("env/lib/*/site-packages/onnxruntime*/**/*")
            if "pycache" not in str(path)
        }

    if beside:
        call(*install, "onnxruntime-openvino==1.24.1")
    before = runtime_files()
    if source == "wheel":
        call(scripts / "pip", "wheel", "-q", "--no-deps", "--no-cache-dir", "-w", tmp_path, sdist)
        call(*install, next(tmp_path.glob("*.whl")))
    else:
        call(
            *install,
            f"{sdist}[cpu]" if source == "sdist" else f"ortperf[cpu] @ git+file://localhost{sdist.parent / 'clone'}",
        )
    assert "Median" in call(scripts / "ortperf", "run", add, "--runs", 5)
    assert "Runs:5" in call(scripts / "onnxruntime_perf_test", "-I", "-r", 5, add)
    assert "Y" in call(
        scripts / "python", "-c", "import ortperf, sys; print(ortperf.Session(sys.argv[1]).outputs)", add
    )
    assert 'pip install "ortperf[report]"' in call(
        scripts / "ortperf", "run", add, "--html", tmp_path / "r.html", code=1
    )
    if source == "wheel":
        assert runtime_files() == before
    shutil.rmtree(tmp_path / "env")
