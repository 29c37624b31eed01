"""Calls what a subcommand asks for, then prints and saves what it found."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from ortperf.analysis.outcome import ExitCode
from ortperf.cli.flags import FORMATS, Keywords
from ortperf.cli.process import GIVEN_ENVIRONMENT, STARTED_NS, ignore_stop_signals, silence_stdout
from ortperf.cli.progress import Bar, ProgressDisplay
from ortperf.errors import OrtperfError, UsageError, unknown_name
from ortperf.planning.guard import OutputGuard
from ortperf.report.document import Document, Remark
from ortperf.report.formats import terminal
from ortperf.report.formats.exports import EXPORTS
from ortperf.report.formats.html import to_html
from ortperf.report.formats.image import Spec, check_plot_path, image, require_charts
from ortperf.report.formats.markdown import to_markdown
from ortperf.report.formats.rows import to_csv
from ortperf.report.layout import document_for, remarks
from ortperf.report.text import print_message
from ortperf.report.views.bindings import bindings_charts, bindings_document, discrepancies_document
from ortperf.report.views.inputs import input_remarks, inputs_document
from ortperf.report.views.providers import providers_document
from ortperf.schema import parsing
from ortperf.schema.keywords import BindingsKeywords
from ortperf.schema.result_file import as_json
from ortperf.studies.call import run_study
from ortperf.studies.catalog import BINDINGS, PROVIDERS, RECORD, Declaration
from ortperf.studies.check.suite import default_file
from ortperf.studies.request import read_options
from ortperf.studies.result import Interrupted, MeasurementError, Result

_STANDARD_OUTPUT = "-"


@contextlib.contextmanager
def _quietly_if_closed() -> Iterator[None]:
    """A reader that has gone changes neither the files saved nor the exit code."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        silence_stdout()


def _export_targets(given: object) -> dict[str, str]:
    try:
        targets = parsing.pairs(parsing.text)(given)
    except ValueError as error:
        raise UsageError(f"--export: {error}. Write --export bencher=FILE or --export github=FILE.") from None
    for service in targets:
        if service not in EXPORTS:
            raise unknown_name("export format", service, EXPORTS)
    return targets


class Report(NamedTuple):
    """Each part is made only when it is needed, so that one which fails costs no other."""

    document: Callable[[], Document]
    remarks: Sequence[Remark]
    formats: dict[str, Callable[[], str]]  # Those that cannot be made from the Document alone.
    charts: Callable[[], list[Spec]] = list

    def render(self, name: str, target: str) -> bytes:
        if name == "plot":
            return image(self.charts(), target)
        texts = {
            "markdown": lambda: to_markdown(self.document(), self.remarks),
            "html": lambda: to_html(self.document(), self.remarks, self.charts()),
            **self.formats,
        }
        return texts[name]().encode(errors="backslashreplace")


def _report_of(result: Result) -> Report:
    formats: dict[str, Callable[[], str]] = {"json": result.to_json, "csv": result.to_csv, "html": result.to_html}
    formats |= {service: partial(export, result, result.summary) for service, export in EXPORTS.items()}
    return Report(partial(document_for, result, result.summary), remarks(result.summary), formats, result.charts)


def _failure_message(what: str, error: Exception) -> str:
    return str(error) if isinstance(error, OrtperfError) else f"{what} could not be made: {error!r}"


class Outputs:
    """Where a command's result goes. Paths are checked at once, before anything is measured."""

    def __init__(self, keywords: Keywords) -> None:
        """Takes the output flags out of `keywords`."""
        targets = {name: str(keywords.pop(name)) for name in FORMATS if name in keywords}
        targets |= _export_targets(keywords.pop("export", ()))
        if list(targets.values()).count(_STANDARD_OUTPUT) > 1:
            raise UsageError("Two outputs go to the same place, standard output. Give each a file of its own.")
        self.files = {name: Path(target) for name, target in targets.items() if target != _STANDARD_OUTPUT}
        self.piped_format = next((name for name in targets if name not in self.files), None)
        if "html" in targets:
            require_charts("--html")
        if "plot" in targets:
            check_plot_path(targets["plot"])
        self.guard = OutputGuard()
        for name, path in self.files.items():
            self.guard.reserve(f"--{name}" if name in FORMATS else f"--export {name}", path)

    @property
    def regular_json_file(self) -> Path | None:
        """The file of --json, unless it is a stream, which cannot be rewritten."""
        path = self.files.get("json")
        return path if path and (path.is_file() or not path.exists()) else None

    def _save(self, report: Report) -> list[str]:
        """Returns what failed. A file that fails does not stop the others, and is not tried again."""
        errors = []
        for name, path in list(self.files.items()):
            try:
                self.guard.write(path, report.render(name, str(path)))
            except Exception as error:  # Whatever a library raises, the measurement must not be lost.
                errors.append(_failure_message(str(path), error))
                del self.files[name]
        return errors

    def _print(self, report: Report) -> bool:
        """Returns whether that worked. If a piped format fails, the plain report goes to standard error."""
        try:
            piped = report.render(self.piped_format, _STANDARD_OUTPUT) if self.piped_format else None
        except Exception as error:
            print_message(_failure_message(f"--{self.piped_format}", error))
            print(terminal.to_text(report.document()), file=sys.stderr)
            return False
        with _quietly_if_closed():
            if piped is None:
                sys.stdout.write(terminal.to_text(report.document()))
            else:
                sys.stdout.buffer.write(piped)
        terminal.print_remarks(report.remarks)
        return True

    def write(self, report: Report) -> int:
        """Files come first. Returns the exit code of the writing."""
        errors = self._save(report)
        for error in errors:
            print_message(error)
        return ExitCode.DONE if self._print(report) and not errors else ExitCode.ERROR

    def write_result(self, result: Result) -> int:
        """Returns the exit code. A file that fails changes the outcome, so the others are then written again."""
        self.guard.protect_plan(result.plan)
        while errors := self._save(_report_of(result)):
            result.plan.study.errors += errors
            result = Result.of(result)
        return result.exit_code if self._print(_report_of(result)) else ExitCode.ERROR


def present_study(declaration: Declaration, keywords: Keywords) -> int:
    outputs = Outputs(keywords)
    if declaration.models == "suite":
        models = keywords.pop("file", None) or default_file()
    else:
        models = keywords.pop("models" if declaration.models == "several" else "model")
    if "save" in declaration.options:
        keywords["save"] = outputs.regular_json_file
    try:
        with ProgressDisplay() as display:
            result = run_study(declaration, [models], keywords, display, outputs.guard, started_ns=STARTED_NS)
    except (Interrupted, MeasurementError) as stopped:
        result = stopped.result
    ignore_stop_signals()
    if result.plan.study.interrupted and not result.replicates:
        print_message("Interrupted before anything was timed.", "note")
        return result.exit_code
    return outputs.write_result(result)


def present_recording(keywords: Keywords) -> int:
    """Standard output is the program's, unless a format is sent there."""
    from ortperf.recording.program import Program
    from ortperf.studies.record.measure import record_program

    outputs = Outputs(keywords)
    words = cast(Sequence[str], keywords.pop("program"))
    swapped = [path for swap in read_options(RECORD, keywords).recording.swap.items() for path in swap]
    outputs.guard.protect(swapped, [word for word in words if os.path.isfile(word)])
    outputs.guard.refuse_reserved()
    result = record_program(Program(words, GIVEN_ENVIRONMENT, prints_to_stderr=bool(outputs.piped_format)), keywords)
    ignore_stop_signals()
    with contextlib.redirect_stdout(sys.stdout if outputs.piped_format else sys.stderr):
        return outputs.write_result(result)


def present_saved_result(keywords: Keywords) -> int:
    outputs = Outputs(keywords)
    path = str(keywords["result"])
    result = Result.load(path)
    outputs.guard.protect_plan(result.plan)
    outputs.guard.protect(data=[path])
    outputs.guard.refuse_reserved()
    return outputs.write(_report_of(result))


def present_inputs(keywords: Keywords) -> int:
    from ortperf.studies.inputs import work_out_inputs

    outputs = Outputs(keywords)
    case = work_out_inputs(keywords.pop("model"), outputs.guard, **keywords)
    formats = {"json": lambda: as_json(case.workload)}
    code = outputs.write(Report(partial(inputs_document, case), input_remarks(case), formats))
    return ExitCode.ERROR if case.workload.error else code


def _protect_named(guard: OutputGuard, declaration: Declaration, keywords: Keywords, model: object = None) -> None:
    _, data = read_options(declaration, keywords).named_paths()
    guard.protect([] if model is None else [str(model)], data)
    guard.refuse_reserved()


def present_providers(keywords: Keywords) -> int:
    from ortperf.studies.providers import survey_providers

    outputs = Outputs(keywords)
    _protect_named(outputs.guard, PROVIDERS, keywords)
    survey = survey_providers(**keywords)
    return outputs.write(Report(partial(providers_document, survey), [], {"json": lambda: as_json(survey)}))


def present_bindings(keywords: Keywords) -> int:
    from ortperf.studies.bindings.measure import Trial, bindings

    outputs = Outputs(keywords)
    model = keywords.pop("model", None)
    _protect_named(outputs.guard, BINDINGS, keywords, model)
    bar = Bar()
    with contextlib.ExitStack() as display:

        def show_discrepancies(trials: Sequence[Trial]) -> None:
            rows = [row for trial in trials for row in trial.discrepancy_rows()]
            with _quietly_if_closed():
                stream = sys.stderr if outputs.piped_format else sys.stdout
                print(terminal.to_text(discrepancies_document(rows)), file=stream)
            display.enter_context(bar)

        result = bindings(
            None if model is None else str(model),
            on_read=outputs.guard.protect_read,
            on_checked=show_discrepancies,
            on_progress=lambda share: bar.show(share, "timing"),
            **cast(BindingsKeywords, keywords),
        )

    formats = {"json": lambda: as_json(result.rows), "csv": lambda: to_csv(result.rows)}
    notes = [("note", note) for note in result.notes]
    rows = result.rows
    code = outputs.write(Report(partial(bindings_document, rows), notes, formats, partial(bindings_charts, rows)))
    return code or (ExitCode.INTERRUPTED if result.interrupted else ExitCode.DONE)
