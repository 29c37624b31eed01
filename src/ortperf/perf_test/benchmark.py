"""What the drop-in command does with a model: it prepares, measures, prints and saves."""

import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import msgspec

from ortperf.analysis.rounds import run_count
from ortperf.engine.runners.driver import Driver
from ortperf.engine.runners.interface import Runner
from ortperf.files import check_writable
from ortperf.perf_test import output
from ortperf.perf_test.flags import Arguments
from ortperf.perf_test.spool import Spool
from ortperf.perf_test.study import load_once, measure_once, prepare_case, quick_remarks
from ortperf.planning.context import Context
from ortperf.planning.guard import OutputGuard
from ortperf.planning.options import Options
from ortperf.planning.preparation import compile_case
from ortperf.report.text import print_message
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Case
from ortperf.schema.secrets import without_secrets
from ortperf.worker import protocol

_INTERRUPTED_EXIT_CODE = 130  # The shell's code for Ctrl-C.
# This command uses one process and prints every percentile, so advice on precision does not apply. Errors are raised.
_UNSHOWN_REMARKS = ("imprecise", "few-samples", "error")


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, flush=True)


def _check_output_paths(guard: OutputGuard, case: Case, arguments: Arguments, result_path: str | None) -> None:
    """The runtime accepts a profile in a missing folder in silence, and would overwrite the model.

    The result file need not be writable: if it is not, the statistics are printed.
    """
    session = case.session
    guard.protect_read(case.source_files())
    if session.optimised_path:
        guard.reserve("-u", Path(session.optimised_path), is_model=True)
        if arguments.weights_file:
            guard.reserve("--opt_data", Path(session.optimised_path).parent / arguments.weights_file, is_model=True)
    if arguments.json_path:
        guard.reserve("--json", Path(arguments.json_path))
    if result_path:
        guard.claim("the result file", Path(result_path))
    if session.profile_prefix:
        check_writable(Path(f"{session.profile_prefix}.json"))


def _open_result_file(path: str | None) -> TextIO | None:
    if path is None:
        return None
    try:
        return open(path, "a", encoding="utf-8", errors="surrogateescape")
    except OSError as error:
        print_message(
            f"The result file {path} cannot be opened ({error.strerror}), so statistics are printed.", "warning"
        )
        return None


def _print_settings(case: Case, arguments: Arguments, worker: Driver[Runner]) -> None:
    if arguments.plugin_providers or arguments.devices or arguments.device_filter:
        worker.wait_until_started()
        request = protocol.ListChosenDevices(options=msgspec.to_builtins(case.session))
        _print_lines(output.plugin_lines(worker.ask(request)))
    _print_lines(output.setting_lines(case.session, arguments))


def _save(measurement: Measurement, arguments: Arguments) -> None:
    if arguments.json_path:
        from ortperf.studies.result import Result

        Result.of(without_secrets(measurement)).save(arguments.json_path)


def _create_session_only(context: Context, case: Case, arguments: Arguments, worker: Driver[Runner]) -> Measurement:
    measurement = load_once(context, case, worker)
    _save(measurement, arguments)
    _print_lines(["", output.creation_line(measurement.replicates[0].load_ns or 0)])
    if arguments.hold_ms:
        _print_lines(["SESSION_READY"])
        time.sleep(arguments.hold_ms / 1000)
    return measurement


def _run_model(
    context: Context, case: Case, arguments: Arguments, worker: Driver[Runner], result_path: str | None
) -> Measurement:
    result_file = _open_result_file(result_path)
    spool = context.scratch / "spool"
    measurement = measure_once(context, case, worker, spool)
    try:
        _save(measurement, arguments)
    finally:
        for replicate in measurement.replicates:  # There is none if Ctrl-C came early.
            if not replicate.error:
                model_name = context.models[0].folder.resolve().name
                report = output.Report(case, replicate, Spool(spool, run_count([replicate])), arguments.dialect)
                report.write(sys.stdout, result_file, model_name, arguments)
            elif replicate.load_ns:
                _print_lines([output.failure_line(replicate.error)])
    return measurement


def _print_remarks(remarks: Iterable[tuple[str, str]]) -> None:
    for tag, message in remarks:
        if tag not in _UNSHOWN_REMARKS:
            print_message(message, "warning" if tag == "differs" else tag)


def _conclude(measurement: Measurement) -> int:
    """Shows the notes and findings on standard error, and returns the exit code."""
    if (known_remarks := quick_remarks(measurement)) is not None:
        _print_remarks(known_remarks)
        return 0
    from ortperf.report.layout import remarks
    from ortperf.studies.result import MeasurementError, Result

    result = Result.of(measurement)
    _print_remarks(remarks(result.summary))
    if result.plan.study.interrupted:
        return _INTERRUPTED_EXIT_CODE
    if result.failed:
        raise MeasurementError(result)
    return 0


def benchmark(
    model_path: str,
    result_path: str | None,
    arguments: Arguments,
    options: Options,
    worker: Driver[Runner],
    words: list[str],
) -> int:
    """Returns the exit code."""
    with Context(options, [model_path]) as context:
        context.study.command = ["onnxruntime_perf_test", *words]
        runs_model = not arguments.create_only and not arguments.compile_only
        case = prepare_case(context, with_inputs=runs_model, describe_inputs=bool(arguments.json_path))
        _check_output_paths(context.guard, case, arguments, result_path)
        if compile_ns := compile_case(case, options.compilation, options.stopping.timeout, context.guard):
            _print_lines(output.compile_lines(compile_ns, arguments.compile_to))
        if arguments.compile_only:
            _print_remarks(("note", note) for note in case.workload.notes)
            return 0
        _print_settings(case, arguments, worker)
        if arguments.create_only:
            measurement = _create_session_only(context, case, arguments, worker)
        else:
            measurement = _run_model(context, case, arguments, worker, result_path)
    return _conclude(measurement)
