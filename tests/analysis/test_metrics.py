"""The table of metrics matches the records, and a new row reaches every output."""

import csv
import io
import json

import pytest
from fakes import MS, World
from msgspec.structs import fields

from ortperf.schema.budgets import read_budget
from ortperf.schema.case_summary import CaseSummary, Device, Generation, Latency, Stream
from ortperf.schema.comparison import Comparison
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Block
from ortperf.schema.metrics import BUDGET_METRICS, METRICS, Metric


def estimate_fields(record):
    return {field.name for field in fields(record) if field.type == Estimate | None}


def test_every_figure_of_a_case_has_one_row():
    ratios = {"new_shape_ratio", "profile_overhead"}
    fields_of_all = estimate_fields(Latency) | estimate_fields(CaseSummary) | estimate_fields(Generation)
    fields_of_all |= estimate_fields(Device) | estimate_fields(Stream)
    assert set(METRICS) >= fields_of_all - ratios
    assert len({metric.label for metric in METRICS.values()}) == len(METRICS)


def test_every_ratio_of_a_comparison_has_one_row():
    own_fields = [metric.ratio_field for metric in METRICS.values() if metric.ratio_field not in (None, "metrics")]
    assert sorted(own_fields) == sorted(estimate_fields(Comparison))


@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
def test_a_row_names_its_sources(metric):
    if not metric.is_once_a_round and metric.aggregation not in ("file-size", "scored"):
        assert set(metric.source) <= set(Block.__struct_fields__)
    assert len(metric.source) == (2 if metric.aggregation.startswith("ratio-of") else 1)
    assert metric.level or metric.aggregation != "quantile"


@pytest.fixture
def with_compile_time(monkeypatch):
    """Adds a row. Returns a function that gives each Case of a result its compile time."""
    names = {"ratio_field": "metrics", "budget": "compile", "export": "compile-time"}
    row = Metric("compile_s", "compile time", "seconds", "once-a-round", ("compile_ns",), **names)
    monkeypatch.setitem(METRICS, row.name, row)
    monkeypatch.setitem(BUDGET_METRICS, row.budget, row)

    def add(result, *times_ns):
        for replicate in result.replicates:
            if times_ns[replicate.case]:
                replicate.readings["compile_ns"] = times_ns[replicate.case]
        return result

    return add


def csv_rows(result):
    return list(csv.DictReader(io.StringIO(result.to_csv())))


def test_a_new_row_reaches_the_outputs_of_a_run(with_compile_time):
    result = with_compile_time(World(lambda worker: MS).measure(runs=50), 70 * MS)
    assert json.loads(result.to_json())["summary"]["cases"][0]["metrics"]["compile_s"]["value"] == pytest.approx(0.07)
    (row,) = csv_rows(result)
    assert list(row)[-5:] == ["compile_s", "compile_s_low", "compile_s_high", "date", "commit"]
    assert float(row["compile_s"]) == pytest.approx(0.07)
    assert "| compile time | 70.0 ms |" in result.to_markdown()


def test_a_new_row_reaches_the_budgets_and_the_exports(with_compile_time):
    result = with_compile_time(World(lambda worker: MS).measure(runs=50), 70 * MS)
    result.plan.cases[0].budgets = [read_budget("compile<50ms")]
    assert result.summary.checks[0].message == "a misses compile<50ms, with 70.0 ms."
    assert '"compile-time"' in result.export("bencher")


def test_a_new_row_reaches_the_outputs_of_a_comparison(with_compile_time):
    result = with_compile_time(World(lambda worker: MS).compare(runs=50), 70 * MS, 140 * MS)
    entry = result.summary.comparisons[0].metrics["compile_s"]
    assert (entry.ratio.value, entry.verdict) == (pytest.approx(2), "slower")
    assert float(csv_rows(result)[1]["compile_s_ratio"]) == pytest.approx(2)
    assert "| compile time | 70.0 ms" in result.to_markdown()
    assert "Its compile time is 2.00x higher" in result.to_markdown()
    assert "tail-differs" not in result.to_markdown()


def test_a_figure_that_was_not_measured_is_not_shown(with_compile_time):
    result = with_compile_time(World(lambda worker: MS).compare(runs=50), None, None)
    assert result.summary.comparisons[0].metrics["compile_s"].ratio is None
    assert "compile" not in result.to_markdown()


def test_the_released_csv_columns_keep_their_order():
    plain = "label status error runtime_version threads runs rounds outputs"
    estimates = (
        "min_s median_s mean_s p75_s p90_s p95_s p99_s p999_s max_s throughput_per_s load_s first_run_s "
        "start_rss_bytes load_rss_bytes peak_rss_bytes busy_cores items_per_s ratio"
    )
    rest = (
        "verdict gate max_abs_error max_rel_error cosine top1_agreement mean_ratio p90_ratio "
        "key data_sets data_sets_timed findings"
    )
    columns = csv_rows(World(lambda worker: MS).compare(runs=10))[0]
    without_bounds = " ".join(name for name in columns if not name.endswith(("_low", "_high")))
    assert without_bounds.startswith(f"{plain} {estimates} {rest}")


def test_cpu_time_a_run_is_busy_cores_over_throughput():
    case = World(lambda worker: 3 * MS, callers=2).measure(runs=200).summary.cases[0]
    assert case.cpu_per_run_s.value == pytest.approx(0.003)
    assert case.cpu_per_run_s.value == pytest.approx(case.busy_cores.value / case.throughput_per_s.value)
