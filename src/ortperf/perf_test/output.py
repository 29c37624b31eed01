"""What onnxruntime_perf_test prints, in its three wordings, and its result file."""

from collections.abc import Iterator
from itertools import chain
from typing import TextIO

import numpy as np

from ortperf.report.document import printable
from ortperf.runtime.arrays import Array
from ortperf.schema.measurement import Replicate
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.schema.summary import DeviceInfo

_LEVELS = {"P50": 0.5, "P90": 0.9, "P95": 0.95, "P99": 0.99, "P999": 0.999}
_ROWS_AT_ONCE = 65536


def preamble(session: SessionOptions) -> Iterator[str]:
    if session.threads:
        yield f"Setting intra_op_num_threads to {session.threads}\n"
    if session.inter_threads:
        yield f"Setting inter_op_num_threads to {session.inter_threads}\n"
    for kind, sizes in (("name", session.fixed_dims), ("denotation", session.fixed_denotations)):
        for name, size in sizes.items():
            yield f"Overriding dimension with {kind}, {printable(name)}, to {size}\n"


def creation_line(load_ns: int) -> str:
    return f"Session creation time cost: {load_ns / 1e9:g} s"


def device_lines(devices: list[DeviceInfo]) -> Iterator[str]:
    for index, device in enumerate(devices):
        yield f"===== device id {index} ======\nname: {printable(device.name)}\nvendor: {printable(device.vendor)}\n"
        yield "metadata:\n" if device.metadata else ""
        yield from (f"  {printable(key)}: {printable(value)}\n" for key, value in device.metadata.items())
        yield "\n"


def _order_statistics(latencies_ns: Array) -> dict[str, float]:
    count = len(latencies_ns)
    ranks = {"Min": 0, "Max": count - 1} | {name: int(count * level) for name, level in _LEVELS.items()}
    placed = np.partition(latencies_ns, list(ranks.values()))
    return {name: float(placed[rank]) / 1e9 for name, rank in ranks.items()}


class Report:
    """`runs` has a row for every timed run, with its `latency_ns`, `submission_ns` and `data_set`."""

    def __init__(self, case: Case, replicate: Replicate, runs: Array, dialect: str) -> None:
        self._case, self._replicate, self._runs, self._dialect = case, replicate, runs, dialect
        self._total_s, self._wall_s, cpu_s = (
            sum(getattr(block, field) for block in replicate.blocks) / 1e9
            for field in ("total_ns", "wall_ns", "cpu_ns")
        )
        self._cpu_percent = int(100 * cpu_s / self._wall_s / replicate.machine.physical_cores)

    def _texts(self, column: str) -> Iterator[list[str]]:
        """A column in seconds, in pieces. Formatting is most of the cost, and a tiny model's times repeat."""
        for start in range(0, len(self._runs), _ROWS_AT_ONCE):
            distinct, places = np.unique(self._runs[column][start : start + _ROWS_AT_ONCE], return_inverse=True)
            yield np.array([f"{each / 1e9:g}" for each in distinct.tolist()], object)[places].tolist()

    def _totals(self, on_device: bool) -> list[str]:
        count, total_s, wall_s, replicate = len(self._runs), self._total_s, self._wall_s, self._replicate
        average_ms = total_s / count * 1000
        if self._dialect == "2019":
            return [
                f"Total time cost:{total_s:g}",
                f"Total iterations:{count}",
                f"Average time cost:{average_ms:g} ms",
                f"Total run time:{wall_s:g} s",
            ]
        averages = [f"Average inference time cost total: {average_ms:f} ms"]
        if self._dialect == "classic":
            averages = [f"Average inference time cost: {average_ms:g} ms"]
        if on_device:
            averages.append(
                f"Average inference time cost submission: {self._runs['submission_ns'].mean(dtype=float) / 1e6:f} ms"
            )
        return [
            creation_line(replicate.load_ns or 0),
            f"First inference time cost: {(replicate.first_run_ns or 0) // 1_000_000} ms",
            f"Total inference time cost: {total_s:g} s",
            f"Total inference requests: {count}",
            *averages,
            f"Total inference run time: {wall_s:g} s",
            f"Number of inferences per second: {count / wall_s:g} ",
            f"Avg CPU usage: {self._cpu_percent} %",
            f"Peak working set size: {replicate.peak_rss_bytes} bytes",
        ]

    def _statistics(self, latencies_ns: Array) -> list[str]:
        form = "{} Latency is {:g}sec" if self._dialect == "2019" else "{} Latency: {:g} s"
        return [form.format(name, seconds) for name, seconds in _order_statistics(latencies_ns).items()]

    def _by_shape(self) -> Iterator[str]:
        for index, shapes in enumerate(self._case.input_options.shape_sets):
            latencies_ns = self._runs["latency_ns"][self._runs["data_set"] == index]
            sizes = " ".join(f"{printable(name)}:[{','.join(map(str, shape))}]" for name, shape in shapes.items())
            yield f"Shape {index + 1}: {sizes}"
            yield f"  Iterations: {len(latencies_ns)}"
            if len(latencies_ns):
                yield f"  Average Latency: {latencies_ns.mean() / 1e9:g} s"
                yield from (f"  {line}" for line in self._statistics(latencies_ns))

    def write(
        self, out: TextIO, file: TextIO | None, name: str, statistics: bool, verbose: bool, on_device: bool
    ) -> None:
        """The result file is written first, and closed, so that a closed pipe cannot lose it."""
        peak = self._replicate.peak_rss_bytes
        ranked = self._statistics(self._runs["latency_ns"]) if statistics or not file else []
        if file:
            with file:
                rest = f"{peak},{self._cpu_percent}"
                for piece, texts in enumerate(self._texts("latency_ns")):
                    numbered = enumerate(texts, piece * _ROWS_AT_ONCE)
                    file.write("".join([f"{name},{seconds},{rest},{index}\n" for index, seconds in numbered]))
                file.writelines(f"{line}\n" for line in (["", *ranked] if ranked else []))
        if verbose:
            pairs = enumerate(
                zip(*(chain.from_iterable(self._texts(each)) for each in ("submission_ns", "latency_ns")), strict=True),
                1,
            )
            out.writelines(
                f"iteration:{number},time_cost_submission:{sent},time_cost_total:{total}\n"
                for number, (sent, total) in pairs
            )
        lines = self._totals(on_device)
        if not file and self._dialect != "2019":
            lines += [f"Avg CPU usage:{self._cpu_percent}", f"Peak working set size:{peak}", f"Runs:{len(self._runs)}"]
        out.writelines(f"{line}\n" for line in [*lines, *ranked, *self._by_shape()])
