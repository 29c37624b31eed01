"""The figures of one Case."""

from collections.abc import Sequence

import numpy as np

from ortperf.analysis.data_sets import add_data_sets, items_timed, median_latency
from ortperf.analysis.outputs import describe
from ortperf.analysis.samples import estimate, inspected, pooled, run_count, timed
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Case
from ortperf.schema.summary import PERCENTILES, CaseSummary, Estimate, Histogram, Latency
from ortperf.stats.intervals import ratio_of_totals, typical
from ortperf.stats.quantiles import Pool, Weighted, quantile_interval, samples_needed

_BINS = 48
_NEAR_HIGHEST_PEAK = 0.95


def _totals(rounds: Sequence[Replicate], field: str, scale: float = 1.0) -> list[float]:
    return [sum(getattr(block, field) for block in each.blocks) * scale for each in rounds]


def _once_a_round(replicates: Sequence[Replicate], field: str, scale: float = 1.0) -> Estimate | None:
    values = [value * scale for each in replicates if (value := getattr(each, field)) is not None]
    return estimate(typical(values)) if values else None


def _latency(case: Case, rounds: Sequence[Replicate], samples: Pool) -> Latency:
    blocks = [block for each in rounds for block in each.blocks]
    kept = len(samples.all.values)
    return Latency(
        min=Estimate(value=min(block.min_ns for block in blocks) / 1e9),
        median=median_latency(case.workload, rounds),
        mean=estimate(ratio_of_totals(_totals(rounds, "total_ns", 1e-9), _totals(rounds, "count"))),
        max=Estimate(value=max(block.max_ns for block in blocks) / 1e9),
        **{
            name: estimate(quantile_interval(samples, level))
            for name, level in PERCENTILES.items()
            if kept >= samples_needed(level)
        },
    )


def _histogram(samples: Weighted) -> Histogram | None:
    low, high = samples.quantile(0.001), samples.quantile(0.99)
    if len(samples.values) < 10 or high <= low:
        return None
    # A coarse clock gives few distinct values, and more bins than that would draw a comb.
    distinct = len(np.unique(samples.values[(samples.values >= low) & (samples.values <= high)]))
    bins = max(1, min(_BINS, distinct, max(8, len(samples.values) // 4)))
    weights, edges = np.histogram(samples.values, bins, (low, high), weights=samples.weights)
    return Histogram(edges_s=edges.tolist(), shares=(weights / samples.total).tolist())


def _peak_memory(case: Case, rounds: Sequence[Replicate]) -> Estimate | None:
    """With several data sets, only the rounds that met the one with the highest peak count."""
    peaks = [replicate.peak_rss_bytes for replicate in rounds if replicate.peak_rss_bytes]
    if case.workload.sets > 1:
        peaks = [peak for peak in peaks if peak >= _NEAR_HIGHEST_PEAK * max(peaks)]
    return estimate(typical(peaks)) if peaks else None


def _add_outputs(summary: CaseSummary, case: Case, replicate: Replicate) -> None:
    summary.nodes_by_provider = replicate.nodes_by_provider
    summary.sets_checked = replicate.sets_checked
    compared = {check.name: check.from_expected for check in replicate.outputs if check.from_expected}
    summary.differences = [
        describe(name, found, "the expected one", case) for name, found in compared.items() if found.exceeded
    ]
    if compared:
        summary.outputs = "differ" if summary.differences else "match"


def _add_timings(summary: CaseSummary, case: Case, rounds: Sequence[Replicate]) -> None:
    samples = pooled(rounds)
    walls_s = _totals(rounds, "wall_ns", 1e-9)
    summary.latency_s = _latency(case, rounds, samples)
    summary.histogram = _histogram(samples.all)
    summary.throughput_per_s = estimate(ratio_of_totals(_totals(rounds, "count"), walls_s))
    summary.busy_cores = estimate(ratio_of_totals(_totals(rounds, "cpu_ns", 1e-9), walls_s))
    if case.workload.batch:
        items = [items_timed(case.workload, replicate) for replicate in rounds]
        summary.items_per_s = estimate(ratio_of_totals(items, walls_s))


def summarise_case(case: Case, key: str, replicates: Sequence[Replicate]) -> CaseSummary:
    rounds = timed(replicates)
    error = next((each.error for each in replicates if each.error), None if rounds else "Nothing was timed.")
    summary = CaseSummary(
        label=case.label,
        key=key,
        status="failed" if error else "ok",
        error=error,
        settings=case.settings,
        runtime_version=next((each.runtime_version for each in replicates if each.runtime_version), None),
        threads=next((each.threads for each in replicates if each.threads), None),
        inputs=case.workload.inputs,
        runs=run_count(rounds),
        rounds=len(rounds),
        load_s=_once_a_round(replicates, "load_ns", 1e-9),
        first_run_s=_once_a_round(replicates, "first_run_ns", 1e-9),
        start_rss_bytes=_once_a_round(replicates, "start_rss_bytes"),
        load_rss_bytes=_once_a_round(replicates, "load_rss_bytes"),
        peak_rss_bytes=_peak_memory(case, rounds),
    )
    if rounds:
        _add_outputs(summary, case, inspected(rounds))
        _add_timings(summary, case, rounds)
    add_data_sets(summary, case.workload, rounds)
    return summary
