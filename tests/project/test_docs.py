"""The manual's commands and code run, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from driving import ortperf

from ortperf.cli.commands import ALL

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES_WITH_EXAMPLES = [
    page for page in PAGES if page != TUTORIAL and re.search("```(console|python)", page.read_text())
]
# Seconds, by command. The tutorial itself uses the default limits, which add up to minutes.
TUTORIAL_TIME_LIMITS = {"run": 3, "compare": 4, "check": 4}


def commands_in(page):
    lines = re.findall(r"^\$ ((?:ortperf|onnxruntime_perf_test) .*)", page.read_text(), re.M)
    return [shlex.split(line) for line in lines]


def exit_codes_of(words):
    """Whether a limit is met or a search is settled depends on the machine."""
    if words[0] == "check" or "--slo" in words:
        return 0, 3, 5
    return (0, 5) if words[0] in ("tune", "optimize") else (0,)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    for name in ("model.onnx", "other.onnx"):
        subprocess.run([sys.executable, ROOT / "examples/make_model.py", tmp_path / name], check=True)
    for program, *words in commands_in(page):
        done = ortperf(*words, program=program, cwd=tmp_path, code=None)
        assert done.stdout and done.returncode in exit_codes_of(words), done
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path):
    """It must end with a faster model that is still right. Whether a budget is met depends on the machine."""
    shutil.copy(ROOT / "examples/sentences.txt", tmp_path)
    (suite,) = re.findall(r"```toml\n(.*?)```", TUTORIAL.read_text(), re.S)
    (tmp_path / "ortperf.toml").write_text(suite)
    commands = commands_in(TUTORIAL)
    assert set(TUTORIAL_TIME_LIMITS) <= {command for _, command, *_ in commands}

    for _, command, *words in commands:
        if command in TUTORIAL_TIME_LIMITS:
            words += ["--max-time", TUTORIAL_TIME_LIMITS[command]]
        if command in ("optimize", "compare"):
            words += ["--threads", 1]  # Other tests run beside this one.
        done = ortperf(command, *words, cwd=tmp_path, code=None)
        assert done.returncode in ((0,) if command == "optimize" else exit_codes_of([command, *words])), done
        assert done.stdout.count("Passed: faster.onnx loses") == (command == "compare")


def test_links_lead_somewhere():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert not [(page.name, target) for page, target in links if not (page.parent / target).exists()]
    assert {page.name for page in PAGES[1:]} <= {Path(target).name for page, target in links if page == PAGES[0]}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_headings_lead_to_one(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text()):
        assert anchor in anchors_of(page.parent / target if target else page), f"{target}#{anchor}"


def test_the_help_leads_with_the_usual_commands_and_lists_all():
    listed = re.findall(r"^  (\w+)  +[A-Z]", ortperf("--help").stdout, re.M)
    assert listed[:5] == ["run", "compare", "optimize", "check", "record"]
    assert sorted(listed) == sorted(command.name for command in ALL)
