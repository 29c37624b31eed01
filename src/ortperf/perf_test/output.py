"""What onnxruntime_perf_test prints, in its three dialects, and its result file.

Scripts parse this text, so every byte of it is fixed, including the uneven spaces.
"""

from collections.abc import Iterator
from itertools import chain
from typing import TextIO

import numpy as np

from ortperf.perf_test.flags import Arguments
from ortperf.report.document import printable
from ortperf.runtime.arrays import Array
from ortperf.schema.measurement import Replicate
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.schema.summary import DeviceInfo

_PERCENTILES = {"P50": 0.5, "P90": 0.9, "P95": 0.95, "P99": 0.99, "P999": 0.999}
_ROWS_PER_CHUNK = 65536  # There can be gigabytes of rows, so they are formatted a part at a time.


def setting_lines(session: SessionOptions) -> Iterator[str]:
    """The lines that come before anything is measured."""
    if session.threads:
        yield f"Setting intra_op_num_threads to {session.threads}"
    if session.inter_threads:
        yield f"Setting inter_op_num_threads to {session.inter_threads}"
    for name, size in session.fixed_dims.items():
        yield f"Overriding dimension with name, {printable(name)}, to {size}"
    for denotation, size in session.fixed_denotations.items():
        yield f"Overriding dimension with denotation, {printable(denotation)}, to {size}"


def creation_line(load_ns: int) -> str:
    return f"Session creation time cost: {load_ns / 1e9:g} s"


def device_lines(devices: list[DeviceInfo]) -> Iterator[str]:
    for index, device in enumerate(devices):
        yield f"===== device id {index} ======"
        yield f"name: {printable(device.name)}"
        yield f"vendor: {printable(device.vendor)}"
        if device.metadata:
            yield "metadata:"
        for key, value in device.metadata.items():
            yield f"  {printable(key)}: {printable(value)}"
        yield ""


def _order_statistics_s(latencies_ns: Array) -> dict[str, float]:
    """The extremes and the percentiles. As in the original, percentile q is sorted[floor(n * q)]."""
    count = len(latencies_ns)
    ranks = {"Min": 0, "Max": count - 1}
    for name, level in _PERCENTILES.items():
        ranks[name] = int(count * level)
    partitioned = np.partition(latencies_ns, list(ranks.values()))
    return {name: float(partitioned[rank]) / 1e9 for name, rank in ranks.items()}


def _format_in_chunks(times_ns: Array) -> Iterator[list[str]]:
    """The times as texts, in seconds.

    Formatting is most of the cost and a tiny model's times repeat, so each distinct time is formatted once a chunk.
    """
    for start in range(0, len(times_ns), _ROWS_PER_CHUNK):
        distinct_ns, positions = np.unique(times_ns[start : start + _ROWS_PER_CHUNK], return_inverse=True)
        texts = np.array([f"{time_ns / 1e9:g}" for time_ns in distinct_ns.tolist()], object)
        yield texts[positions].tolist()


class Report:
    """The output of one measurement.

    `runs` has a row for every timed run, with its `latency_ns`, `submission_ns` and `data_set`.
    """

    def __init__(self, case: Case, replicate: Replicate, runs: Array, dialect: str) -> None:
        self._case = case
        self._replicate = replicate
        self._runs = runs
        self._dialect = dialect
        self._total_s = sum(block.total_ns for block in replicate.blocks) / 1e9
        self._wall_s = sum(block.wall_ns for block in replicate.blocks) / 1e9
        self._average_ms = self._total_s / len(runs) * 1000
        cpu_s = sum(block.cpu_ns for block in replicate.blocks) / 1e9
        self._cpu_percent = int(100 * cpu_s / self._wall_s / replicate.machine.physical_cores)

    def write(self, out: TextIO, result_file: TextIO | None, model_name: str, arguments: Arguments) -> None:
        """The result file is written first, and closed, so that a closed pipe cannot lose it."""
        statistics = []
        if arguments.statistics or not result_file:
            statistics = self._statistic_lines(self._runs["latency_ns"])
        if result_file:
            with result_file:
                self._write_result_file(result_file, model_name, statistics)
        if arguments.verbose:
            self._write_iterations(out)

        if self._dialect == "2019":
            lines = self._total_lines_of_2019()
        else:
            lines = self._total_lines(with_submission=arguments.io_binding)
            if not result_file:
                lines += self._lines_in_place_of_result_file()
        lines += statistics
        lines += self._shape_lines()
        out.writelines(f"{line}\n" for line in lines)

    def _write_result_file(self, file: TextIO, model_name: str, statistics: list[str]) -> None:
        usage = f"{self._replicate.peak_rss_bytes},{self._cpu_percent}"
        for chunk_index, latencies in enumerate(_format_in_chunks(self._runs["latency_ns"])):
            numbered = enumerate(latencies, start=chunk_index * _ROWS_PER_CHUNK)
            rows = [f"{model_name},{latency},{usage},{index}\n" for index, latency in numbered]
            file.write("".join(rows))
        if statistics:
            file.write("\n")
            file.writelines(f"{line}\n" for line in statistics)

    def _write_iterations(self, out: TextIO) -> None:
        submissions = chain.from_iterable(_format_in_chunks(self._runs["submission_ns"]))
        latencies = chain.from_iterable(_format_in_chunks(self._runs["latency_ns"]))
        out.writelines(
            f"iteration:{number},time_cost_submission:{submission},time_cost_total:{latency}\n"
            for number, (submission, latency) in enumerate(zip(submissions, latencies, strict=True), start=1)
        )

    def _total_lines_of_2019(self) -> list[str]:
        return [
            f"Total time cost:{self._total_s:g}",
            f"Total iterations:{len(self._runs)}",
            f"Average time cost:{self._average_ms:g} ms",
            f"Total run time:{self._wall_s:g} s",
        ]

    def _total_lines(self, with_submission: bool) -> list[str]:
        replicate = self._replicate
        return [
            creation_line(replicate.load_ns or 0),
            f"First inference time cost: {(replicate.first_run_ns or 0) // 1_000_000} ms",
            f"Total inference time cost: {self._total_s:g} s",
            f"Total inference requests: {len(self._runs)}",
            *self._average_lines(with_submission),
            f"Total inference run time: {self._wall_s:g} s",
            f"Number of inferences per second: {len(self._runs) / self._wall_s:g} ",
            f"Avg CPU usage: {self._cpu_percent} %",
            f"Peak working set size: {replicate.peak_rss_bytes} bytes",
        ]

    def _average_lines(self, with_submission: bool) -> Iterator[str]:
        if self._dialect == "classic":
            yield f"Average inference time cost: {self._average_ms:g} ms"
        else:
            yield f"Average inference time cost total: {self._average_ms:f} ms"
        if with_submission:
            submission_ms = self._runs["submission_ns"].mean(dtype=float) / 1e6
            yield f"Average inference time cost submission: {submission_ms:f} ms"

    def _lines_in_place_of_result_file(self) -> list[str]:
        return [
            f"Avg CPU usage:{self._cpu_percent}",
            f"Peak working set size:{self._replicate.peak_rss_bytes}",
            f"Runs:{len(self._runs)}",
        ]

    def _statistic_lines(self, latencies_ns: Array) -> list[str]:
        template = "{} Latency is {:g}sec" if self._dialect == "2019" else "{} Latency: {:g} s"
        return [template.format(name, seconds) for name, seconds in _order_statistics_s(latencies_ns).items()]

    def _shape_lines(self) -> Iterator[str]:
        """The statistics of each set of shapes that --data_shape gave."""
        for index, shapes in enumerate(self._case.input_options.shape_sets):
            latencies_ns = self._runs["latency_ns"][self._runs["data_set"] == index]
            inputs = [f"{printable(name)}:[{','.join(map(str, shape))}]" for name, shape in shapes.items()]
            yield f"Shape {index + 1}: {' '.join(inputs)}"
            yield f"  Iterations: {len(latencies_ns)}"
            if len(latencies_ns):
                yield f"  Average Latency: {latencies_ns.mean() / 1e9:g} s"
                for line in self._statistic_lines(latencies_ns):
                    yield f"  {line}"
