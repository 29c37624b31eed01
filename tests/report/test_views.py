"""Each study has a view of its own, and only drawing a chart imports Altair."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest
from fakes import MS, World

from ortperf import Result
from ortperf.report.formats.terminal import to_text
from ortperf.report.layout import charts_for, document_for, remarks
from ortperf.schema.plan import StudyKind
from ortperf.schema.summary import CaseSummary, Finding, Summary

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("kind", get_args(StudyKind))
def test_each_study_has_a_view(kind):
    view = import_module(f"ortperf.report.views.{kind}")
    assert callable(view.document)
    assert callable(view.charts)


@pytest.mark.parametrize(
    ("name", "main_chart"),
    [
        ("run", "Latency, up to p99"),
        ("compare", "Ratio to the base, with 95% intervals"),
        ("sweep", "Median latency, with 95% intervals"),
        ("tune", "Ratio to the base, with 95% intervals"),
        ("load", "Latency against throughput"),
        ("profile", "Time by operator"),
    ],
)
def test_the_main_chart_comes_first(name, main_chart):
    result = Result.load(FIXTURES / f"format-1-{name}.json")
    assert main_chart in str(charts_for(result, result.summary)[0])


def test_a_text_report_does_not_import_altair():
    program = "import sys, ortperf; [*map(ortperf.Result.load, sys.argv[1:])]; assert 'altair' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, *FIXTURES.glob("format-*.json")], check=True)


def test_a_run_with_every_percentile_fits_one_screen():
    result = World(lambda worker: MS * (1 + worker.world.rng.random())).measure(runs=7000)
    text = to_text(document_for(result, result.summary))
    assert "p99.9" in text
    assert len(text.splitlines()) <= 24


def test_many_remarks_of_one_kind_are_counted_and_failures_come_last():
    cases = [CaseSummary(label=label, status="ok") for label in "abcde"]
    cases[0].error = "It broke."
    findings = [Finding(code="drift", message=f"Drift {index}.", case=index) for index in range(5)]
    findings += [Finding(code="imprecise", message="Wide.", case=index) for index in range(4)]
    assert remarks(Summary(cases=cases, findings=findings)) == [
        ("drift", "[a] Drift 0."),
        ("drift", "[b] Drift 1."),
        ("drift", "And 3 more like these, which --json lists."),
        ("imprecise", "[a; b; c; and 1 more] Wide."),
        ("error", "[a] It broke."),
    ]
