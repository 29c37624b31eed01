"""What onnxruntime_perf_test prints, in its three dialects, and its result file.

Scripts parse this text, so every byte of it is fixed, including the uneven spaces.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import compress
from typing import TextIO

from ortperf.perf_test.flags import Arguments
from ortperf.perf_test.spool import Distribution, Spool
from ortperf.report.text import printable
from ortperf.schema.measurement import Replicate
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.schema.survey import DeviceInfo

_TIMES_REMEMBERED = 65536  # Formatting is most of a row's cost, and a tiny model's times repeat.


def compile_lines(took_ns: int, path: str) -> list[str]:
    return [f"Compile time cost: {took_ns / 1e9:g} s", f"Model compiled successfully to {printable(path)}"]


def plugin_lines(provider_by_device: dict[int, str]) -> Iterator[str]:
    for index, name in provider_by_device.items():
        yield f"[Plugin EP] EP Device [Index: {index}, Name: {printable(name)}] has been added to session."


def _spinning_lines(arguments: Arguments) -> Iterator[str]:
    if arguments.no_spin:
        yield "Disabling intra-op thread spinning entirely"
    if arguments.spin_duration_us is not None and arguments.spin_duration_us >= 0:
        if arguments.no_spin:
            yield "Ignoring intra-op spin duration because spinning is disabled"
        else:
            yield f"Setting intra-op spin duration to {arguments.spin_duration_us} us"
    if arguments.spin_backoff_max:
        if arguments.no_spin:
            yield "Ignoring intra-op spin backoff max because spinning is disabled"
        else:
            yield f"Setting intra-op spin backoff max to {arguments.spin_backoff_max}"
    if arguments.no_spin_between_runs:
        yield "Disabling intra-op thread spinning between runs"


def setting_lines(session: SessionOptions, arguments: Arguments) -> Iterator[str]:
    """The lines that come before the session is created."""
    if session.threads:
        yield f"Setting intra_op_num_threads to {session.threads}"
    if arguments.affinities:
        yield f"Setting intra op thread affinity as {printable(arguments.affinities)}"
    yield from _spinning_lines(arguments)
    if session.inter_threads:
        yield f"Setting inter_op_num_threads to {session.inter_threads}"
    for name, size in sorted(session.fixed_dims.items()):
        yield f"Overriding dimension with name, {printable(name)}, to {size}"
    for denotation, size in sorted(session.fixed_denotations.items()):
        yield f"Overriding dimension with denotation, {printable(denotation)}, to {size}"


def failure_line(error: str) -> str:
    return f"Run failed:{printable(error, lines=True)}"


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


@lru_cache(_TIMES_REMEMBERED)
def _seconds_text(time_ns: float) -> str:
    return f"{time_ns / 1e9:g}"


class Report:
    """The output of one measurement."""

    def __init__(self, case: Case, replicate: Replicate, runs: Spool, dialect: str) -> None:
        self._case = case
        self._replicate = replicate
        self._runs = runs
        self._count = len(runs.latencies_ns)
        self._dialect = dialect
        self._total_s = sum(block.total_ns for block in replicate.blocks) / 1e9
        self._wall_s = sum(block.wall_ns for block in replicate.blocks) / 1e9
        self._average_ms = self._total_s / self._count * 1000
        cpu_s = sum(block.cpu_ns for block in replicate.blocks) / 1e9
        self._cpu_percent = int(100 * cpu_s / self._wall_s / replicate.machine.physical_cores)

    def write(self, out: TextIO, result_file: TextIO | None, model_name: str, arguments: Arguments) -> None:
        """The result file is written first, and closed, so that a closed pipe cannot lose it."""
        statistics = []
        if arguments.statistics or not result_file:
            statistics = self._statistic_lines(Distribution(self._runs.latencies_ns))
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
        latencies = map(_seconds_text, self._runs.latencies_ns)
        file.writelines(f"{model_name},{latency},{usage},{index}\n" for index, latency in enumerate(latencies))
        if statistics:
            file.write("\n")
            file.writelines(f"{line}\n" for line in statistics)

    def _write_iterations(self, out: TextIO) -> None:
        latencies = enumerate(map(_seconds_text, self._runs.latencies_ns), start=1)
        if self._dialect != "current":
            out.writelines(f"iteration:{number},time_cost:{latency}\n" for number, latency in latencies)
            return
        submissions = map(_seconds_text, self._runs.submissions_ns)
        out.writelines(
            f"iteration:{number},time_cost_submission:{submission},time_cost_total:{latency}\n"
            for (number, latency), submission in zip(latencies, submissions, strict=True)
        )

    def _total_lines_of_2019(self) -> list[str]:
        return [
            f"Total time cost:{self._total_s:g}",
            f"Total iterations:{self._count}",
            f"Average time cost:{self._average_ms:g} ms",
            f"Total run time:{self._wall_s:g} s",
        ]

    def _total_lines(self, with_submission: bool) -> list[str]:
        replicate = self._replicate
        return [
            creation_line(replicate.load_ns or 0),
            f"First inference time cost: {(replicate.first_run_ns or 0) // 1_000_000} ms",
            f"Total inference time cost: {self._total_s:g} s",
            f"Total inference requests: {self._count}",
            *self._average_lines(with_submission),
            f"Total inference run time: {self._wall_s:g} s",
            f"Number of inferences per second: {self._count / self._wall_s:g} ",
            f"Avg CPU usage: {self._cpu_percent} %",
            f"Peak working set size: {replicate.peak_rss_bytes} bytes",
        ]

    def _average_lines(self, with_submission: bool) -> Iterator[str]:
        if self._dialect == "classic":
            yield f"Average inference time cost: {self._average_ms:g} ms"
            return
        yield f"Average inference time cost total: {self._average_ms:f} ms"
        if with_submission:
            submission_ms = sum(self._runs.submissions_ns) / self._count / 1e6
            yield f"Average inference time cost submission: {submission_ms:f} ms"

    def _lines_in_place_of_result_file(self) -> list[str]:
        return [
            f"Avg CPU usage:{self._cpu_percent}",
            f"Peak working set size:{self._replicate.peak_rss_bytes}",
            f"Runs:{self._count}",
        ]

    def _statistic_lines(self, latencies: Distribution) -> list[str]:
        template = "{} Latency is {:g}sec" if self._dialect == "2019" else "{} Latency: {:g} s"
        return [template.format(name, seconds) for name, seconds in latencies.order_statistics_s().items()]

    def _shape_lines(self) -> Iterator[str]:
        """The statistics of each set of shapes that --data_shape gave."""
        for index, shapes in enumerate(self._case.input_options.shape_sets):
            is_of_shape = (data_set == index for data_set in self._runs.data_sets)
            latencies = Distribution(compress(self._runs.latencies_ns, is_of_shape))
            inputs = [f"{printable(name)}:[{','.join(map(str, shape))}]" for name, shape in shapes.items()]
            yield f"Shape {index + 1}: {' '.join(inputs)}"
            yield f"  Iterations: {latencies.count}"
            if latencies.count:
                yield f"  Average Latency: {latencies.mean_s:g} s"
                for line in self._statistic_lines(latencies):
                    yield f"  {line}"
