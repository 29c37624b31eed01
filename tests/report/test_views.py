"""Each study has a view of its own, and only drawing a chart imports Altair."""

import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import pytest
import zoo
from fakes import MS, World

import ortperf
from ortperf import Result
from ortperf.analysis.budgets import budget_check
from ortperf.analysis.parts import analyse
from ortperf.report.document import Document, Table
from ortperf.report.formats.html import to_html
from ortperf.report.formats.terminal import to_text
from ortperf.report.layout import charts_for, document_for, remarks
from ortperf.schema.budgets import read_budget
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.checks import BudgetResult
from ortperf.schema.estimate import Estimate
from ortperf.schema.findings import Finding
from ortperf.schema.plan import Study
from ortperf.schema.summary import Summary
from ortperf.studies.catalog import STUDIES

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("kind", STUDIES)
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


def test_a_kind_of_finding_takes_one_line_and_failures_come_last():
    cases = [CaseSummary(label=label, status="ok") for label in "abcde"]
    cases[0].error = "It broke."
    findings = [Finding(code="drift", message=f"Drift {index}.", case=index) for index in range(5)]
    findings += [Finding(code="imprecise", message="Wide.", case=index) for index in range(4)]
    assert remarks(Summary(cases=cases, findings=findings)) == [
        ("drift", "[a] Drift 0. Also seen, with other figures, for b; c; d; and 1 more."),
        ("imprecise", "[a; b; c; and 1 more] Wide."),
        ("error", "[a] It broke."),
    ]


def swept(latency_ns, settings):
    """A sweep on the simulated machine. The latency is a function of a Case's settings."""

    def adapt(case):
        case.settings = settings[int(case.label)]
        case.label = " ".join(f"{key}={value}" for key, value in case.settings.items())

    world = World(lambda worker: latency_ns(**worker.case.settings))
    measured = world.measure(labels=[str(number) for number in range(len(settings))], adapt=adapt, runs=10)
    measured.plan.study.kind = "sweep"
    measured.plan.study.pairs = []
    return Result(plan=measured.plan, replicates=measured.replicates)


GRID = [{"size": size, "ways": ways} for size in (1024, 4096) for ways in (1, 2)]


def test_a_sweep_names_its_best_case_and_the_setting_that_matters_most():
    result = swept(lambda size, ways: size * 1000 / ways, GRID)
    document = document_for(result, result.summary)
    assert document.conclusions == [
        "size=1024 ways=2 has the lowest median, 512 us.",
        "size matters most: it changes the median by a factor of 4.00.",
    ]
    assert [row[:2] for row in document.tables[0].rows] == [["1024", "1"], ["1024", "2"], ["4096", "1"], ["4096", "2"]]
    assert re.findall(r">(1,024|4,096)</text>", result.to_html())[:2] == ["1,024", "4,096"]


def test_a_sweep_does_not_crown_one_of_equals():
    result = swept(lambda size, ways: MS, GRID)
    (conclusion,) = document_for(result, result.summary).conclusions
    assert conclusion.endswith("3 other cases may be as fast.")


def test_control_characters_in_a_swept_name_leave_the_chart_well_formed(tmp_path):
    result = swept(lambda **settings: MS, [{"dim.a\x01": size} for size in (1, 2)])
    result.plot(tmp_path / "chart.svg")
    assert "dim.a\\x01" in "".join(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())


@pytest.mark.parametrize(("latencies_ms", "first"), [((2, 3, 1), "c is 2.00x faster"), ((1, 3, 2), "a is the fastest")])
def test_the_winner_of_three_leads_and_the_intervals_have_their_true_label(latencies_ms, first):
    by_label = dict(zip("abc", latencies_ms, strict=True))
    result = World(lambda worker: by_label[worker.case.label] * MS).compare(labels="abc", runs=20)
    document = document_for(result, result.summary)
    assert document.conclusions[0].startswith(first)
    assert "97.5% interval" in [row[0] for row in document.tables[0].rows]


@pytest.mark.parametrize("columns", [40, 80])
def test_a_table_too_wide_for_the_terminal_loses_no_cell(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    cells = [f"{number}.00 ms ±1.5%" for number in range(10, 22)]
    table = Table(["", *(f"heading{number}" for number in range(12))], [["a long name of a case", *cells]])
    text = to_text(Document("Title", tables=[table]))
    assert max(map(len, text.splitlines())) <= columns
    assert [cell for cell in cells if cell not in text] == []


@pytest.mark.parametrize(("budgets", "is_printed"), [([], False), (["median<1s"], False), (["p99<1s"], True)])
def test_few_samples_is_printed_only_where_a_tail_was_asked_for(budgets, is_printed):
    def adapt(case):
        case.budgets = [read_budget(text) for text in budgets]

    summary = World(lambda worker: MS).measure(adapt=adapt, runs=50).summary
    assert "few-samples" in [finding.code for finding in summary.findings]
    assert ("few-samples" in dict(remarks(summary))) == is_printed


def test_a_page_gives_the_answer_then_the_evidence_then_the_caveats_and_the_machine_once():
    page = Result.load(FIXTURES / "format-1-sets.json").to_html()
    places = [page.index(mark) for mark in ('<p class="conclusion"', "<table", "<figure", "<h2>Caveats")]
    assert places == sorted(places)
    assert page.count("AMD EPYC") == 1


@pytest.mark.parametrize(("slow_factor", "is_listed"), [(1, False), (3, True)])
def test_the_slowest_sets_are_listed_only_if_one_stands_out(slow_factor, is_listed):
    result = World(lambda worker: MS * (slow_factor if worker.data_set == 2 else 1), sizes=[1] * 8).measure(runs=80)
    assert ("Slowest data sets" in result.to_markdown()) == is_listed


def test_a_stall_in_one_of_two_runs_is_not_a_sets_median():
    def latency(worker):
        seen.append(worker.data_set)
        return MS * (1 if worker.data_set != 2 else 3 if seen.count(2) % 2 else 90)

    seen = []
    case = World(latency, sizes=[1, 1, 2, 1]).measure(runs=8, rounds=1).summary.cases[0]
    assert [(one.runs, round(one.median_s * 1000)) for one in case.slowest_sets] == [(2, 3)]


def test_a_run_says_at_once_that_its_outputs_differ(add, tmp_path):
    inputs = zoo.floats(10, 10)
    zoo.save_set(tmp_path / "test_data_set_0", input_0=inputs, output_0=inputs - 1)
    result = ortperf.run(add, inputs=tmp_path / "test_data_set_0", runs=3)
    assert document_for(result, result.summary).conclusions[0].startswith(f"Failed: {add} misses the expected outputs")


@pytest.mark.parametrize(("rows", "chart_leads"), [(3, False), (30, True)])
def test_the_main_chart_goes_above_a_long_table(rows, chart_leads):
    result = World(lambda worker: MS).measure(runs=20)
    document = Document("title", ["answer"], [Table.of_text(["name"], [["cell"]] * rows)])
    page = to_html(document, [], result.charts()[:1])
    assert (page.index("<figure") < page.index("<table")) == chart_leads


def test_drift_is_not_printed_beside_the_noise_that_explains_it():
    cases = [CaseSummary(label=label, status="ok") for label in "ab"]
    findings = [Finding(code="drift", message="Rose.", case=index) for index in range(2)]
    findings.append(Finding(code="noisy-machine", message="Busy.", case=0))
    assert remarks(Summary(cases=cases, findings=findings)) == [("drift", "[b] Rose."), ("noisy-machine", "[a] Busy.")]


@pytest.mark.parametrize(
    ("budget", "figure", "text"),
    [
        ("p75<1s", None, "too few runs"),
        ("device_memory<1GB", None, "no figure"),
        ("peak_memory<1GB", Estimate(value=40.31e6, low=40.3e6, high=40.32e6), "40.3 MB"),
        ("throughput>1", Estimate(value=93358, low=89287, high=97614), "93,400/s (89,300/s to 97,600/s)"),
    ],
)
def test_what_a_budget_measured(budget, figure, text):
    result = BudgetResult(case=0, budget=budget, outcome="undecided", figure=figure)
    assert budget_check(result, analyse(World(lambda worker: MS).measure(runs=5))).measured == text


def test_a_users_limit_is_not_rounded():
    assert "+12.5% against a" in World(lambda worker: MS).compare(limit=0.125, runs=20).to_markdown()


def test_a_long_word_is_broken_only_when_nothing_else_can_give_way(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    name = "/a_long_name_of_a_node/in/a_module"
    table = Table.of_text(["node", "why"], [[name, "many short words that can wrap anywhere"]])
    assert name in to_text(Document("Title", tables=[table]))


def test_a_ratio_is_explained_only_where_the_two_medians_would_give_another():
    result = World(lambda worker: MS * (1 + worker.world.rng.random() / 10)).compare(runs=200)
    comparison = result.summary.comparisons[0]
    comparison.ratio = Estimate(value=1, low=0.9, high=1.1)
    assert "Ratio" not in dict(document_for(result, result.summary).facts)
    comparison.ratio = Estimate(value=1.3, low=1.2, high=1.4)
    assert "side by side" in dict(document_for(result, result.summary).facts)["Ratio"]
    comparison.sets_compared = 5
    assert "one pass over the data sets" in dict(document_for(result, result.summary).facts)["Ratio"]


@pytest.mark.parametrize(
    ("is_default", "spread", "is_printed"), [(True, 0.1, False), (True, 1, True), (False, 0.1, True)]
)
def test_a_readable_interval_is_no_warning_unless_a_precision_was_asked_for(is_default, spread, is_printed):
    world = World(lambda worker: MS, process_spread=spread)
    summary = world.measure(study=Study(precision_is_default=is_default), max_time=3).summary
    assert "imprecise" in [finding.code for finding in summary.findings]
    assert ("imprecise" in dict(remarks(summary))) == is_printed


def test_a_sweep_does_not_crown_one_of_equal_throughputs():
    result = swept(lambda size, ways: size * 1000, GRID)
    assert (result.summary.most_productive, result.summary.as_productive) in [(0, [1]), (1, [0])]
