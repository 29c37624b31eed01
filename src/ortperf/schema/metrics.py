"""The table of the figures that a Case has. The summary, ratios, budgets, reports, CSV and exports all read it.

To add a figure that each round gives once, add a row here, and put it in `Replicate.readings` where it is measured.
"""

from typing import Any, Literal, NamedTuple

from ortperf.schema.case_summary import PERCENTILES, CaseSummary
from ortperf.schema.comparison import Comparison
from ortperf.schema.estimate import Estimate
from ortperf.schema.record import Record
from ortperf.units import percentile_name

Unit = Literal["seconds", "bytes", "per-second", "cores", "joules", "watts", "factor", "share"]
Direction = Literal["lower", "higher"]
# The fields of CaseSummary that hold further figures.
Holder = Literal["latency_s", "generation", "device", "stream", "quality"]
Aggregation = Literal[
    # These read fields of Block.
    "minimum",
    "maximum",
    "median",  # Of all the samples, with an interval that allows for the mix of data sets.
    "quantile",  # Of all the samples, if there are enough of them.
    "ratio-of-totals",  # The total of the first source over the total of the second.
    "ratio-of-items",  # The same, but each run counts as the items in its batch.
    "tokens-over-time",  # Every token that was made, over the source.
    "median-over-hop",  # For recordings of their own lengths, the ratio of the totals.
    "scored",  # It is taken over the examples, by the output pass.
    "file-size",  # It is known from the Plan.
    # These read a field of Replicate, or else one of its `readings`.
    "once-a-round",  # The geometric mean of the rounds.
    "mean-of-rounds",  # Their arithmetic mean, for a figure that may be near 0.
    "peak",  # The geometric mean of the rounds that met the most demanding data set.
]

_SAMPLES = ("samples_ns",)
_BUSY = ("count", "total_ns")


class Metric(NamedTuple):
    """One figure of a Case."""

    name: str  # A field of its holder or of CaseSummary, or else a key of the `metrics` there.
    label: str
    unit: Unit
    aggregation: Aggregation
    source: tuple[str, ...]  # Those whose names end in _ns are converted to seconds.
    holder: Holder | None = None
    ratio_field: str | None = None  # The field of Comparison that holds its ratio. "metrics" holds any number, by name.
    budget: str | None = None  # Its name in --budget.
    export: str | None = None  # The name of its measure in --export.
    level: float | None = None  # Of a quantile.
    part: str | None = None  # It is of this part of each Block.
    is_gain: bool = False  # More is better, as it is for every rate.
    is_against_base: bool = False  # It compares answers with the first Case's, which therefore has no such figure.

    @property
    def better(self) -> Direction:
        return "higher" if self.is_gain or self.unit == "per-second" else "lower"

    @property
    def is_latency(self) -> bool:
        return self.holder == "latency_s"

    @property
    def includes_wait(self) -> bool:
        """Whether a queue adds to it."""
        return self.is_latency or (self.part == "first_token" and self.unit == "seconds")

    @property
    def is_once_a_round(self) -> bool:
        return self.aggregation in ("once-a-round", "mean-of-rounds", "peak")

    @property
    def column(self) -> str:
        """Its name in a CSV file."""
        if self.holder == "device":
            return f"device_{self.name}"
        return f"{self.name}_s" if self.is_latency else self.name

    def record_in(self, case: CaseSummary) -> Record | None:
        """None if the Case cannot have this figure."""
        record: Record | None = case[self.holder] if self.holder else case
        return record

    def of(self, case: CaseSummary) -> Estimate | None:
        record = self.record_in(case)
        estimate: Estimate | None = getattr(record, self.name, getattr(record, "metrics", {}).get(self.name))
        return estimate

    def store(self, case: CaseSummary, estimate: Estimate) -> None:
        record = self.record_in(case)
        if hasattr(record, self.name):
            setattr(record, self.name, estimate)
        else:
            case.metrics[self.name] = estimate

    def ratio_in(self, comparison: Comparison) -> Estimate | None:
        """The figure of the comparison's Case over that of its base."""
        if self.ratio_field is None:
            return None
        if self.ratio_field == "metrics":
            entry = comparison.metrics.get(self.name)
            return entry.ratio if entry else None
        ratio: Estimate | None = getattr(comparison, self.ratio_field)
        return ratio


def _latency(name: str, aggregation: Aggregation, source: tuple[str, ...], **more: Any) -> Metric:
    return Metric(name, percentile_name(name), "seconds", aggregation, source, "latency_s", **more)


def _percentile(name: str, **more: Any) -> Metric:
    return _latency(name, "quantile", _SAMPLES, budget=percentile_name(name), level=PERCENTILES[name], **more)


def _of_tokens(name: str, label: str, unit: Unit, aggregation: Aggregation, part: str, **more: Any) -> Metric:
    source = _BUSY if aggregation == "ratio-of-items" else _SAMPLES
    return Metric(name, label, unit, aggregation, source, "generation", part=part, **more)


def _of_device(name: str, label: str, unit: Unit, source: str, **more: Any) -> Metric:
    return Metric(name, label, unit, "peak" if unit == "bytes" else "mean-of-rounds", (source,), "device", **more)


def _of_quality(name: str, label: str, unit: Unit = "share", is_gain: bool = True) -> Metric:
    return Metric(name, label, unit, "scored", (name,), "quality", budget=name, is_gain=is_gain)


def _of_likeness(name: str, label: str, unit: Unit = "share", is_gain: bool = True) -> Metric:
    return _of_quality(name, label, unit, is_gain)._replace(is_against_base=True)


# The order is that of the CSV's columns, so a new row goes last.
_ROWS = [
    _latency("min", "minimum", ("min_ns",)),
    # With several data sets, or with throughput as the goal, `ratio` is of something else: see ratios.py.
    _latency("median", "median", _SAMPLES, ratio_field="ratio", budget="median", export="latency", level=0.5),
    _latency("mean", "ratio-of-totals", ("total_ns", "count"), ratio_field="metrics", budget="mean"),
    _percentile("p75"),
    _percentile("p90", ratio_field="metrics", export="latency-p90"),
    _percentile("p95"),
    _percentile("p99", export="latency-p99"),
    _percentile("p999"),
    _latency("max", "maximum", ("max_ns",)),
    Metric(
        "throughput_per_s",
        "throughput",
        "per-second",
        "ratio-of-totals",
        ("count", "wall_ns"),
        budget="throughput",
        export="throughput",
    ),
    Metric(
        "load_s",
        "load time",
        "seconds",
        "once-a-round",
        ("load_ns",),
        ratio_field="load_ratio",
        budget="load",
        export="load-time",
    ),
    Metric(
        "first_run_s",
        "first run",
        "seconds",
        "once-a-round",
        ("first_run_ns",),
        ratio_field="first_run_ratio",
        budget="first_run",
    ),
    Metric("start_rss_bytes", "memory at start", "bytes", "once-a-round", ("start_rss_bytes",)),
    Metric("load_rss_bytes", "memory after load", "bytes", "once-a-round", ("load_rss_bytes",)),
    Metric(
        "peak_rss_bytes",
        "peak memory",
        "bytes",
        "peak",
        ("peak_rss_bytes",),
        ratio_field="peak_rss_ratio",
        budget="peak_memory",
        export="peak-memory",
    ),
    Metric("busy_cores", "busy cores", "cores", "ratio-of-totals", ("cpu_ns", "wall_ns")),
    Metric("items_per_s", "items", "per-second", "ratio-of-items", ("count", "wall_ns")),
    Metric("cpu_per_run_s", "CPU time a run", "seconds", "ratio-of-totals", ("cpu_ns", "count")),
    Metric("load_cpu_s", "CPU time to load", "seconds", "once-a-round", ("load_cpu_ns",)),
    Metric("build_s", "engine build", "seconds", "once-a-round", ("build_ns",)),
    _of_tokens(
        "first_token_s",
        "first token",
        "seconds",
        "median",
        "first_token",
        ratio_field="metrics",
        budget="first_token",
        export="first-token",
        level=0.5,
    ),
    _of_tokens("token_s", "later token", "seconds", "median", "token", ratio_field="metrics", export="later-token"),
    _of_tokens("token_p90_s", "token p90", "seconds", "quantile", "token", level=0.9, budget="token_p90"),
    _of_tokens("token_p99_s", "token p99", "seconds", "quantile", "token", level=0.99),
    _of_tokens("prefill_tokens_per_s", "prefill", "per-second", "ratio-of-items", "first_token"),
    _of_tokens(
        "tokens_per_s",
        "decode",
        "per-second",
        "ratio-of-items",
        "token",
        budget="tokens_per_s",
        export="tokens-per-second",
    ),
    _of_device("copy_in_s", "copy in", "seconds", "copy_in_ns"),
    _of_device("compute_s", "compute", "seconds", "compute_ns"),
    _of_device("copy_out_s", "copy out", "seconds", "copy_out_ns"),
    _of_device("enqueue_s", "enqueue", "seconds", "enqueue_ns"),
    _of_device(
        "memory_bytes", "device memory", "bytes", "device_bytes", budget="device_memory", export="device-memory"
    ),
    _of_device("arena_bytes", "device arena", "bytes", "arena_bytes"),
    _of_device("process_bytes", "device memory of the process", "bytes", "process_device_bytes"),
    _of_device("energy_j", "energy a run", "joules", "energy_j"),
    _of_device("idle_power_w", "idle power", "watts", "idle_power_w"),
    Metric(
        "real_time_factor",
        "real-time factor",
        "factor",
        "median-over-hop",
        _SAMPLES,
        "stream",
        budget="real_time_factor",
    ),
    Metric("file_bytes", "file size", "bytes", "file-size", ("size_bytes",), budget="file_size"),
    _of_quality("accuracy", "accuracy"),
    _of_quality("error_rate", "error rate", is_gain=False),
    _of_quality("recall", "recall"),
    _of_likeness("recall_in_first_index", "recall in the first's index"),
    _of_quality("rms_error", "RMS error", "factor", is_gain=False),
    _of_quality("perplexity", "perplexity", "factor", is_gain=False),
    _of_quality("own_metric", "your metric"),
    _of_likeness("agreement", "agreement"),
    _of_likeness("detections_kept", "detections kept"),
    _of_likeness("neighbours_kept", "neighbours kept"),
    _of_likeness("relative_error", "relative error", is_gain=False),
    _of_likeness("kl", "KL divergence", "factor", is_gain=False),
    Metric("held_rss_bytes", "memory held", "bytes", "peak", ("held_rss_bytes",), budget="held_memory"),
    _of_tokens(
        "first_token_p90_s",
        "first token p90",
        "seconds",
        "quantile",
        "first_token",
        level=0.9,
        budget="first_token_p90",
        export="first-token-p90",
    ),
    _of_tokens(
        "first_token_p99_s",
        "first token p99",
        "seconds",
        "quantile",
        "first_token",
        level=0.99,
        budget="first_token_p99",
    ),
    Metric(
        "total_tokens_per_s",
        "tokens in all",
        "per-second",
        "tokens-over-time",
        ("wall_ns",),
        "generation",
        budget="total_tokens_per_s",
        export="total-tokens-per-second",
    ),
]

METRICS = {metric.name: metric for metric in _ROWS}
BUDGET_METRICS = {metric.budget: metric for metric in _ROWS if metric.budget}
PART_RATIOS = [metric for metric in _ROWS if metric.part and metric.ratio_field]  # What decides between generations.
