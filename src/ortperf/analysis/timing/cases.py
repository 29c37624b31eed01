"""The figures of one Case. The table in schema/metrics.py says how each is made from the rounds."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from ortperf.analysis.emulation import emulator_of
from ortperf.analysis.outputs.differences import describe
from ortperf.analysis.rounds import (
    all_blocks,
    finished_rounds,
    has_checked_all,
    inspected,
    rounds_of_part,
    run_count,
    set_name,
    timed_rounds,
)
from ortperf.analysis.timing.data_sets import add_data_sets, items_timed, median_latency
from ortperf.analysis.timing.open_loop import case_meets, queueing_of
from ortperf.analysis.timing.samples import estimate, pooled
from ortperf.analysis.timing.sequences import (
    generation_record,
    stream_record,
    time_over_audio,
    tokens_made,
    workload_of_part,
)
from ortperf.schema.budgets import Objective
from ortperf.schema.case_summary import CaseSummary, Device, Histogram, Target
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Machine, Replicate
from ortperf.schema.metrics import METRICS, Metric
from ortperf.schema.plan import Case
from ortperf.stats.intervals import ratio_of_totals, typical
from ortperf.stats.quantiles import Pool, Weighted, quantile_interval, samples_needed

_HISTOGRAM_LEVELS = (0.001, 0.99)  # A few outliers would squeeze all the other runs into one bin.
_LEAST_HISTOGRAM_SAMPLES = 10
_MOST_BINS = 48  # One character each, on a narrow terminal.
_LEAST_BINS = 8
_SAMPLES_PER_BIN = 4
_NEAR_HIGHEST_PEAK = 0.95  # A round whose peak is this near the highest has met the most demanding data set.


def _scale_of(field: str) -> float:
    """The factor that turns a field of a Replicate or a Block into the unit of the summary."""
    return 1e-9 if field.endswith("_ns") else 1.0


def _total_of(replicate: Replicate, field: str) -> float:
    total: float = sum(getattr(block, field) for block in replicate.blocks)
    if field != "cpu_ns":
        return total
    # The system adds up other threads' CPU time once a tick, which can be many times a very short timing.
    return min(total, replicate.machine.logical_cpus * _total_of(replicate, "wall_ns"))


class _Aggregator:
    """Makes the estimate of any metric from the Replicates of one Case."""

    def __init__(self, case: Case, replicates: Sequence[Replicate]) -> None:
        self._case = case
        self._workload = case.workload
        self._replicates = replicates
        self._rounds = timed_rounds(replicates)

    @cached_property
    def samples(self) -> Pool:
        return pooled(self._rounds)

    def estimate_of(self, metric: Metric) -> Estimate | None:
        field = metric.source[0]
        if metric.aggregation == "file-size":
            return Estimate(value=self._case.size_bytes, low=self._case.size_bytes, high=self._case.size_bytes)
        if metric.aggregation == "scored" or (not self._rounds and not metric.is_once_a_round):
            return None
        match metric.aggregation:
            case "minimum":
                return Estimate(value=min(self._block_seconds(field)))
            case "maximum":
                return Estimate(value=max(self._block_seconds(field)))
            case "median":
                return median_latency(self._workload, self._rounds)
            case "median-over-hop":
                return self._real_time_factor()
            case "tokens-over-time":
                tokens = [tokens_made(self._workload, replicate) for replicate in self._rounds]
                return estimate(ratio_of_totals(tokens, self._round_totals(field)))
            case "quantile":
                assert metric.level
                return self._quantile(metric.level)
            case "ratio-of-totals":
                return estimate(ratio_of_totals(self._round_totals(field), self._round_totals(metric.source[1])))
            case "ratio-of-items":
                return self._items_over(metric.source[1])
            case "once-a-round":
                return self._once_a_round(field)
            case "mean-of-rounds":
                values = self._readings(field)
                return estimate(ratio_of_totals(values, [1] * len(values))) if values else None
            case "peak":
                return self._peak(field)

    def _real_time_factor(self) -> Estimate | None:
        workload = self._workload
        if workload.generation and workload.generation.audio_s:
            return time_over_audio(workload.generation.audio_s, self._rounds)
        return median_latency(workload, self._rounds).times(1 / workload.hop_s) if workload.hop_s else None

    def _block_seconds(self, field: str) -> list[float]:
        return [getattr(block, field) / 1e9 for block in all_blocks(self._rounds)]

    def _round_totals(self, field: str) -> list[float]:
        return [_total_of(replicate, field) * _scale_of(field) for replicate in self._rounds]

    def _quantile(self, level: float) -> Estimate | None:
        if len(self.samples.all.values) < samples_needed(level):
            return None
        return estimate(quantile_interval(self.samples, level))

    def _items_over(self, field: str) -> Estimate | None:
        if not self._workload.batch:
            return None
        items = [items_timed(self._workload, replicate) for replicate in self._rounds]
        return estimate(ratio_of_totals(items, self._round_totals(field)))

    def _readings(self, field: str) -> list[float]:
        """A round that failed before it timed anything counts too, if it got as far as this figure."""
        readings = [replicate.reading(field) for replicate in self._replicates]
        return [reading * _scale_of(field) for reading in readings if reading is not None]

    def _once_a_round(self, field: str) -> Estimate | None:
        values = self._readings(field)
        return estimate(typical(values)) if values else None

    def _peak(self, field: str) -> Estimate | None:
        """With several data sets, only the rounds that met the one with the highest peak count."""
        readings = [
            replicate.reading(field) for replicate in self._replicates if replicate.blocks or replicate.load_only
        ]
        peaks = [reading * _scale_of(field) for reading in readings if reading]
        if self._workload.sets > 1:
            peaks = [peak for peak in peaks if peak >= _NEAR_HIGHEST_PEAK * max(peaks)]
        return estimate(typical(peaks)) if peaks else None


def _part_aggregators(case: Case, rounds: Sequence[Replicate]) -> dict[str | None, _Aggregator]:
    """For a generation, one for each of its parts. Each counts its tokens as the items of a batch."""
    parts = {metric.part for metric in METRICS.values() if metric.part and case.workload.generation}
    return {
        part: _Aggregator(replace(case, workload=workload_of_part(case, part)), rounds_of_part(rounds, part))
        for part in parts
    }


def _device_record(rounds: Sequence[Replicate]) -> Device | None:
    """Its metrics are still to be filled in."""
    gpu = rounds[0].machine.gpu if rounds else None
    if gpu is None:
        return None
    return Device(
        name=gpu.name,
        driver=gpu.driver,
        total_memory_bytes=gpu.memory_bytes,
        libraries=gpu.libraries,
        uses_tf32=rounds[0].uses_tf32,
    )


def _target_record(case: Case, machine: Machine) -> Target:
    return Target(
        address=case.session.target,
        architecture=machine.system.split()[-1],
        cpu=machine.cpu,
        emulated=emulator_of(case, machine) is not None,
    )


def _histogram(samples: Weighted) -> Histogram | None:
    low, high = map(samples.quantile, _HISTOGRAM_LEVELS)
    if len(samples.values) < _LEAST_HISTOGRAM_SAMPLES or high <= low:
        return None
    # A coarse clock gives few distinct values, and more bins than that would draw a comb.
    distinct_values = len(np.unique(samples.values[(samples.values >= low) & (samples.values <= high)]))
    bins_to_fill = max(_LEAST_BINS, len(samples.values) // _SAMPLES_PER_BIN)
    bins = max(1, min(_MOST_BINS, distinct_values, bins_to_fill))
    weights, edges = np.histogram(samples.values, bins, (low, high), weights=samples.weights)
    return Histogram(edges_s=edges.tolist(), shares=(weights / samples.total).tolist())


def _add_outputs(summary: CaseSummary, case: Case, replicate: Replicate) -> None:
    """`replicate` is the round that holds what the output pass found."""
    summary.nodes_by_provider = replicate.nodes_by_provider
    summary.sets_checked = replicate.sets_checked
    differences = {check.name: check.from_expected for check in replicate.outputs if check.from_expected}
    summary.differences = [
        describe(name, difference, "the expected one", case, set_name(case.workload, replicate, difference.data_set))
        for name, difference in differences.items()
        if difference.exceeded
    ]
    if summary.differences:
        summary.outputs = "differ"
    elif differences and has_checked_all(case.workload, replicate):
        summary.outputs = "match"
    if replicate.checked_all:  # The pass has counted them, where the Workload could only estimate.
        summary.all_sets = replicate.sets_checked or summary.all_sets


def _first_error(replicates: Sequence[Replicate]) -> str | None:
    for replicate in replicates:
        if replicate.error:
            return replicate.error
    is_done = any(replicate.blocks or replicate.load_only for replicate in replicates)
    return None if is_done else "Nothing was timed."


def summarise_case(case: Case, key: str, replicates: Sequence[Replicate], objective: Objective | None) -> CaseSummary:
    rounds = timed_rounds(replicates)
    error = _first_error(replicates)
    versions = [replicate.runtime_version for replicate in replicates if replicate.runtime_version]
    thread_counts = [replicate.threads for replicate in replicates if replicate.threads]
    summary = CaseSummary(
        label=case.label,
        key=key,
        status="failed" if error else "ok",
        error=error,
        settings=case.settings,
        runtime_version=versions[0] if versions else None,
        threads=thread_counts[0] if thread_counts else None,
        inputs=case.workload.inputs,
        guessed=case.workload.guessed,
        processes=case.traffic.processes,
        runs=run_count(rounds),
        rounds=len(rounds),
        queueing=queueing_of(replicates, case.traffic),
    )
    summary.generation = generation_record(case, rounds)
    summary.device = _device_record(rounds)
    summary.target = _target_record(case, replicates[0].machine) if replicates else None
    summary.stream = stream_record(case.workload)
    aggregators = {None: _Aggregator(case, replicates)} | _part_aggregators(case, rounds)
    for metric in METRICS.values():
        if metric.record_in(summary) and (found := aggregators[metric.part].estimate_of(metric)):
            metric.store(summary, found)
    if summary.device and summary.device.energy_j and summary.generation:
        tokens = sum(tokens_made(case.workload, replicate) for replicate in rounds) / summary.runs
        summary.device.energy_per_token_j = summary.device.energy_j.value / tokens
    if not case.workload.is_one_run:
        summary.state = {pair.output: pair.input for pair in case.workload.state}
    add_data_sets(summary, case.workload, rounds)
    if rounds:
        summary.histogram = _histogram(aggregators[None].samples.all)
    if finished := finished_rounds(replicates):
        _add_outputs(summary, case, inspected(finished))
    if objective and replicates and not summary.is_emulated:
        summary.meets_slo = case_meets(objective, summary, rounds)
    return summary
