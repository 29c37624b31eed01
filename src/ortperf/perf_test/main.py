"""The drop-in `onnxruntime_perf_test`: a front end to the same Plan and engine."""

import os
import sys
import time
from pathlib import Path
from typing import TextIO

from ortperf.engine import probes
from ortperf.errors import UsageError
from ortperf.files import check_writable, refuse_models, refuse_overwriting
from ortperf.perf_test.flags import Arguments, help_text, parse, read_dialect
from ortperf.perf_test.options import options_from
from ortperf.perf_test.output import Report, creation_line, device_lines, setting_lines
from ortperf.perf_test.study import measure_once, prepare_case, read_spool
from ortperf.report.document import print_message
from ortperf.report.layout import remarks
from ortperf.runtime.options import resolve_options
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.studies.context import Context
from ortperf.studies.result import MeasurementError, Result

_INTERRUPTED_EXIT_CODE = 130  # The shell's code for Ctrl-C.
# This command uses one process and prints every percentile, so advice on precision does not apply. Errors are raised.
_UNSHOWN_REMARKS = ("imprecise", "few-samples", "error")


def _choose_dialect(arguments: Arguments) -> str:
    if arguments.dialect:
        return arguments.dialect
    try:
        return read_dialect(os.environ.get("ORTPERF_DIALECT") or "current")
    except ValueError as error:
        raise UsageError(f"ORTPERF_DIALECT: {error}.") from None


def _list_devices(session: SessionOptions) -> None:
    resolved, _ = resolve_options(session)
    for line in device_lines(probes.devices(resolved)):
        print(line)


def _split_paths(paths: list[str]) -> tuple[str, str | None]:
    """The model's path, and the result file's if there is one."""
    if len(paths) == 1:
        return paths[0], None
    if len(paths) == 2:
        return paths[0], paths[1]
    raise UsageError(f"Give a model path and at most one result file, not {len(paths)} paths. -h lists the options.")


def _check_output_paths(case: Case, arguments: Arguments, result_path: str | None) -> None:
    """The runtime accepts a profile in a missing folder in silence, and would overwrite the model.

    The result file need not be writable: if it is not, the statistics are printed.
    """
    session = case.session
    result_paths = [Path(result_path)] if result_path else []
    json_paths = [Path(arguments.json_path)] if arguments.json_path else []
    model_paths = []
    if session.optimised_path:
        model_paths.append(Path(session.optimised_path))
        if arguments.weights_file:
            model_paths.append(Path(session.optimised_path).parent / arguments.weights_file)
    refuse_models([*result_paths, *json_paths])
    refuse_overwriting([*model_paths, *json_paths, *result_paths], case.source_files())
    for path in [*model_paths, *json_paths]:
        check_writable(path)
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


def _create_session_only(case: Case, arguments: Arguments) -> None:
    with probes.held_session(case.model.path, case.session, arguments.timeout) as load_ns:
        print(creation_line(load_ns))
        if arguments.hold_ms:
            print("SESSION_READY", flush=True)
            time.sleep(arguments.hold_ms / 1000)


def _conclude(result: Result) -> int:
    """Shows the notes and findings on standard error, and returns the exit code."""
    for tag, message in remarks(result.summary):
        if tag not in _UNSHOWN_REMARKS:
            print_message(message, "warning" if tag == "differs" else tag)
    if result.plan.study.interrupted:
        return _INTERRUPTED_EXIT_CODE
    if result.failed:
        raise MeasurementError(result)
    return 0


def invoke(words: list[str]) -> int:
    """Runs the command with these arguments, and returns its exit code."""
    arguments, paths = parse(words)
    if arguments.help:
        print(help_text())
        return 0
    options = options_from(arguments)
    dialect = _choose_dialect(arguments)
    if arguments.list_devices:
        _list_devices(options.session)
        return 0
    model_path, result_path = _split_paths(paths)
    runs_model = not arguments.create_only and not arguments.compile_only

    with Context(options, [model_path]) as context:
        model_name, case = prepare_case(context, with_inputs=runs_model)
        _check_output_paths(case, arguments, result_path)
        for line in setting_lines(case.session):
            print(line, flush=True)
        if not runs_model:
            for note in case.workload.notes:
                print_message(note, "note")
            if not arguments.compile_only:
                _create_session_only(case, arguments)
            return 0

        result_file = _open_result_file(result_path)
        spool = context.scratch / "spool"
        result = measure_once(context, case, spool, words)
        if arguments.json_path:
            result.save(arguments.json_path)
        if result.replicates and not result.replicates[0].error:
            report = Report(case, result.replicates[0], read_spool(spool, result), dialect)
            report.write(sys.stdout, result_file, model_name, arguments)
    return _conclude(result)
