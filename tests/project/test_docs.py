"""The manual's commands and code run, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from driving import ortperf

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [each for each in PAGES if re.search("```(console|python)", each.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    for name in ("model.onnx", "other.onnx"):
        subprocess.run([sys.executable, ROOT / "examples/make_model.py", tmp_path / name], check=True)
    for line in re.findall(r"^\$ ((?:ortperf|onnxruntime_perf_test) .*)", page.read_text(), re.M):
        program, *words = shlex.split(line)
        assert ortperf(*words, program=program, cwd=tmp_path).stdout
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_links_lead_somewhere():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert not [(page.name, target) for page, target in links if not (page.parent / target).exists()]
    assert {page.name for page in PAGES[1:]} <= {Path(target).name for page, target in links if page == PAGES[0]}
