"""The table of the figures that a Case has. The summary, the ratios, the CSV and the reports all read it.

To add a figure that each round gives once, add a row here, a field to Replicate and a field to CaseSummary.
"""

from typing import Literal, NamedTuple

from ortperf.schema.summary import PERCENTILES, CaseSummary, Comparison, Estimate, Latency, Record
from ortperf.units import percentile_name

Unit = Literal["seconds", "bytes", "per-second", "cores", "joules", "watts"]
Direction = Literal["lower", "higher"]
Aggregation = Literal[
    # These read fields of Block.
    "minimum",
    "maximum",
    "median",  # Of all the samples, with an interval that allows for the mix of data sets.
    "quantile",  # Of all the samples, if there are enough of them.
    "ratio-of-totals",  # The total of the first source over the total of the second.
    "ratio-of-items",  # The same, but each run counts as the items in its batch.
    # These read a field of Replicate.
    "once-a-round",  # The geometric mean of the rounds.
    "mean-of-rounds",  # Their arithmetic mean, for a figure that may be near 0.
    "peak",  # The geometric mean of the rounds that met the most demanding data set.
]

_SAMPLES = ("samples_ns",)
_BUSY = ("count", "total_ns")


class Metric(NamedTuple):
    """One figure of a Case."""

    name: str  # A field of CaseSummary, or of its `latency_s`.
    label: str
    unit: Unit
    better: Direction
    aggregation: Aggregation
    source: tuple[str, ...]  # Fields whose names end in _ns are converted to seconds.
    ratio_field: str | None = None  # The field of Comparison that holds its ratio. "metrics" holds any number, by name.
    level: float | None = None  # Of a quantile.
    part: str | None = None  # It is of this part of each Block, and a field of the Case's `generation`.
    is_of_device: bool = False  # It is a field of the Case's `device`.

    @property
    def is_latency(self) -> bool:
        return self.name in Latency.__struct_fields__

    @property
    def is_once_a_round(self) -> bool:
        return self.aggregation in ("once-a-round", "mean-of-rounds", "peak")

    @property
    def column(self) -> str:
        """Its name in a CSV file."""
        if self.is_of_device:
            return f"device_{self.name}"
        return f"{self.name}_s" if self.is_latency else self.name

    def of(self, case: CaseSummary) -> Estimate | None:
        estimate: Estimate | None = getattr(self.record_in(case), self.name, None)
        return estimate

    def record_in(self, case: CaseSummary) -> Record | None:
        """What holds its field. None if the Case cannot have this figure."""
        if self.part:
            return case.generation
        if self.is_of_device:
            return case.device
        return case.latency_s if self.is_latency else case

    def ratio_in(self, comparison: Comparison) -> Estimate | None:
        """The figure of the comparison's Case over that of its base."""
        if self.ratio_field is None:
            return None
        if self.ratio_field == "metrics":
            entry = comparison.metrics.get(self.name)
            return entry.ratio if entry else None
        ratio: Estimate | None = getattr(comparison, self.ratio_field)
        return ratio


def _percentile(name: str, ratio_field: str | None = None) -> Metric:
    label = percentile_name(name)
    return Metric(name, label, "seconds", "lower", "quantile", _SAMPLES, ratio_field, PERCENTILES[name])


def _of_device(name: str, label: str, unit: Unit, source: str) -> Metric:
    aggregation: Aggregation = "peak" if unit == "bytes" else "mean-of-rounds"
    return Metric(name, label, unit, "lower", aggregation, (source,), is_of_device=True)


# The order is that of the CSV's columns, so a new row goes last.
_ROWS = [
    Metric("min", "min", "seconds", "lower", "minimum", ("min_ns",)),
    # With several data sets, or with throughput as the goal, `ratio` is of something else: see ratios.py.
    Metric("median", "median", "seconds", "lower", "median", _SAMPLES, "ratio"),
    Metric("mean", "mean", "seconds", "lower", "ratio-of-totals", ("total_ns", "count"), "metrics"),
    _percentile("p75"),
    _percentile("p90", "metrics"),
    _percentile("p95"),
    _percentile("p99"),
    _percentile("p999"),
    Metric("max", "max", "seconds", "lower", "maximum", ("max_ns",)),
    Metric("throughput_per_s", "throughput", "per-second", "higher", "ratio-of-totals", ("count", "wall_ns")),
    Metric("load_s", "load time", "seconds", "lower", "once-a-round", ("load_ns",), "load_ratio"),
    Metric("first_run_s", "first run", "seconds", "lower", "once-a-round", ("first_run_ns",), "first_run_ratio"),
    Metric("start_rss_bytes", "memory at start", "bytes", "lower", "once-a-round", ("start_rss_bytes",)),
    Metric("load_rss_bytes", "memory after load", "bytes", "lower", "once-a-round", ("load_rss_bytes",)),
    Metric("peak_rss_bytes", "peak memory", "bytes", "lower", "peak", ("peak_rss_bytes",), "peak_rss_ratio"),
    Metric("busy_cores", "busy cores", "cores", "lower", "ratio-of-totals", ("cpu_ns", "wall_ns")),
    Metric("items_per_s", "items", "per-second", "higher", "ratio-of-items", ("count", "wall_ns")),
    Metric("cpu_per_run_s", "CPU time a run", "seconds", "lower", "ratio-of-totals", ("cpu_ns", "count")),
    Metric("load_cpu_s", "CPU time to load", "seconds", "lower", "once-a-round", ("load_cpu_ns",)),
    Metric("first_token_s", "first token", "seconds", "lower", "median", _SAMPLES, "metrics", part="first_token"),
    Metric("token_s", "later token", "seconds", "lower", "median", _SAMPLES, "metrics", part="token"),
    Metric("token_p90_s", "token p90", "seconds", "lower", "quantile", _SAMPLES, level=0.9, part="token"),
    Metric("token_p99_s", "token p99", "seconds", "lower", "quantile", _SAMPLES, level=0.99, part="token"),
    Metric("prefill_tokens_per_s", "prefill", "per-second", "higher", "ratio-of-items", _BUSY, part="first_token"),
    Metric("tokens_per_s", "decode", "per-second", "higher", "ratio-of-items", _BUSY, part="token"),
    _of_device("copy_in_s", "copy in", "seconds", "copy_in_ns"),
    _of_device("compute_s", "compute", "seconds", "compute_ns"),
    _of_device("copy_out_s", "copy out", "seconds", "copy_out_ns"),
    _of_device("enqueue_s", "enqueue", "seconds", "enqueue_ns"),
    _of_device("memory_bytes", "device memory", "bytes", "device_bytes"),
    _of_device("arena_bytes", "device arena", "bytes", "arena_bytes"),
    _of_device("process_bytes", "device memory of the process", "bytes", "process_device_bytes"),
    _of_device("energy_j", "energy a run", "joules", "energy_j"),
    _of_device("idle_power_w", "idle power", "watts", "idle_power_w"),
]

METRICS = {metric.name: metric for metric in _ROWS}
PART_RATIOS = [metric for metric in _ROWS if metric.part and metric.ratio_field]  # What decides between generations.
