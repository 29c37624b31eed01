"""The drop-in `onnxruntime_perf_test`: a front end to the same Plan and engine."""

import os
import sys
import time
from pathlib import Path
from typing import Any, TextIO

from ortperf.engine import probes
from ortperf.errors import UsageError
from ortperf.files import check_writable, refuse_models, refuse_overwriting, scratch_folder
from ortperf.perf_test import output as text
from ortperf.perf_test.flags import FLAGS, help_text, parse
from ortperf.perf_test.options import options_from
from ortperf.perf_test.study import measure_once, prepare_case, read_spool
from ortperf.report.document import complain
from ortperf.report.layout import remarks
from ortperf.runtime.options import resolve_options
from ortperf.schema.plan import Case
from ortperf.studies.options import Options
from ortperf.studies.result import MeasurementError, Result


def _dialect(given: dict[str, Any]) -> str:
    try:
        return str(given.get("dialect") or FLAGS["dialect"].reader(os.environ.get("ORTPERF_DIALECT") or "current"))
    except ValueError as error:
        raise UsageError(f"ORTPERF_DIALECT: {error}.") from None


def _check_outputs(case: Case, given: dict[str, Any], result_paths: list[str]) -> None:
    """The runtime accepts a profile in a missing folder in silence, and would overwrite the model."""
    written = [Path(path) for path in (case.session.optimised_path, given.get("json")) if path]
    if case.session.optimised_path and given.get("opt_data"):
        written.append(Path(case.session.optimised_path).parent / given["opt_data"])
    refuse_models(Path(path) for path in (*result_paths, given.get("json")) if path)
    refuse_overwriting([*written, *map(Path, result_paths)], case.source_files())
    for path in [*written, *([Path(f"{case.session.profile_prefix}.json")] if case.session.profile_prefix else [])]:
        check_writable(path)


def _open_result_file(paths: list[str]) -> TextIO | None:
    try:
        return open(paths[0], "a", encoding="utf-8", errors="surrogateescape") if paths else None
    except OSError as error:
        complain(
            f"The result file {paths[0]} cannot be opened ({error.strerror}), so statistics are printed.", "warning"
        )
        return None


def _only_create(case: Case, given: dict[str, Any], options: Options) -> None:
    with probes.held_session(case.model.path, case.session, options.stopping.timeout) as load_ns:
        print(text.creation_line(load_ns))
        if given.get("hold_ms_after_session_creation"):
            print("SESSION_READY", flush=True)
            time.sleep(given["hold_ms_after_session_creation"] / 1000)


def _remark(result: Result) -> None:
    for tag, message in remarks(result.summary):
        if tag not in ("imprecise", "few-samples", "error"):  # This command is one process, with every percentile.
            complain(message, "warning" if tag == "differs" else tag)


def invoke(words: list[str]) -> int:
    given, paths = parse(words)
    if given.get("h"):
        print(help_text())
        return 0
    options, dialect = options_from(given), _dialect(given)
    if given.get("list_ep_devices"):
        sys.stdout.writelines(text.device_lines(probes.devices(resolve_options(options.session)[0])))
        return 0
    if len(paths) not in (1, 2):
        raise UsageError(
            f"Give a model path and at most one result file, not {len(paths)} paths. -h lists the options."
        )
    with scratch_folder() as scratch:
        source, case = prepare_case(
            paths[0], options, scratch, with_inputs=not (given.get("n") or given.get("compile_only"))
        )
        _check_outputs(case, given, paths[1:])
        sys.stdout.writelines(text.preamble(case.session))
        sys.stdout.flush()
        if given.get("compile_only") or given.get("n"):
            for note in case.workload.notes:
                complain(note, "note")
            if not given.get("compile_only"):
                _only_create(case, given, options)
            return 0
        result_file = _open_result_file(paths[1:])
        result = measure_once(case, options, scratch / "spool", words)
        if given.get("json"):
            result.save(given["json"])
        if result.replicates and not result.replicates[0].error:
            report = text.Report(case, result.replicates[0], read_spool(scratch / "spool", result), dialect)
            report.write(
                sys.stdout, result_file, source, given.get("s", False), given.get("v", False), given.get("g", False)
            )
    _remark(result)
    if result.failed and not result.plan.study.interrupted:
        raise MeasurementError(result)
    return 130 if result.plan.study.interrupted else 0
