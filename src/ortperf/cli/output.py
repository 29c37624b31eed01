"""Calls what a subcommand asks for, then prints and saves what it found."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import cast

from ortperf.cli.entry import ignore_stop_signals, silence_stdout
from ortperf.cli.flags import FORMATS, Keywords
from ortperf.cli.progress import Bar, ProgressDisplay
from ortperf.errors import OrtperfError, UsageError, unknown_name
from ortperf.files import check_writable, refuse_models, refuse_overwriting, write_atomically
from ortperf.report.document import Document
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
from ortperf.studies.catalog import Declaration
from ortperf.studies.result import ExitCode, Interrupted, MeasurementError, Result
from ortperf.studies.suite import default_file

_STANDARD_OUTPUT = "-"


@contextlib.contextmanager
def _quietly_if_closed() -> Iterator[None]:
    """A reader that has gone changes neither the files saved nor the exit code."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        silence_stdout()


def _refuse_shared_targets(targets: Iterable[str]) -> None:
    places = [target if target == _STANDARD_OUTPUT else os.path.realpath(target) for target in targets]
    if any(places.count(place) > 1 for place in places if place != os.devnull):
        raise UsageError("Two outputs go to the same place. Give each a file of its own.")


def _export_targets(given: object) -> dict[str, str]:
    try:
        targets = parsing.pairs(parsing.text)(given)
    except ValueError as error:
        raise UsageError(f"--export: {error}. Write --export bencher=FILE or --export github=FILE.") from None
    for service in targets:
        if service not in EXPORTS:
            raise unknown_name("export format", service, EXPORTS)
    return targets


class Outputs:
    """Where a command's result goes. Paths are checked at once, before anything is measured."""

    def __init__(self, keywords: Keywords) -> None:
        """Takes the output flags out of `keywords`."""
        targets = {name: str(keywords.pop(name)) for name in FORMATS if name in keywords}
        targets |= _export_targets(keywords.pop("export", ()))
        _refuse_shared_targets(targets.values())
        self.files = {name: Path(target) for name, target in targets.items() if target != _STANDARD_OUTPUT}
        self.piped_format = next((name for name in targets if name not in self.files), None)
        if "html" in targets:
            require_charts("--html")
        if "plot" in targets:
            check_plot_path(targets["plot"])
        refuse_models(self.files.values())
        for path in self.files.values():
            check_writable(path)

    @property
    def regular_json_file(self) -> Path | None:
        """The file of --json, unless it is a stream, which cannot be rewritten."""
        path = self.files.get("json")
        return path if path and (path.is_file() or not path.exists()) else None

    def protect(self, sources: Iterable[str]) -> None:
        refuse_overwriting(self.files.values(), sources)

    def write(
        self,
        document: Document,
        notes: Sequence[tuple[str, str]],
        formats: dict[str, Callable[[], str]],
        charts: Callable[[], list[Spec]] = list,
    ) -> int:
        """Files come first, and one that fails does not stop the others. Returns the exit code of the writing.

        `formats` has those that cannot be made from the Document alone.
        """
        texts = {
            "markdown": lambda: to_markdown(document, notes),
            "html": lambda: to_html(document, notes, charts()),
            **formats,
        }

        def render(name: str, target: str) -> bytes:
            return image(charts(), target) if name == "plot" else texts[name]().encode(errors="backslashreplace")

        code = ExitCode.DONE
        for name, path in self.files.items():
            try:
                write_atomically(path, render(name, str(path)))
            except OrtperfError as error:
                print_message(str(error))
                code = ExitCode.FAILED
        with _quietly_if_closed():
            if self.piped_format:
                sys.stdout.buffer.write(render(self.piped_format, _STANDARD_OUTPUT))
            else:
                sys.stdout.write(terminal.to_text(document))
        terminal.print_remarks(notes)
        return code

    def write_result(self, result: Result) -> int:
        formats: dict[str, Callable[[], str]] = {"json": result.to_json, "csv": result.to_csv, "html": result.to_html}
        formats |= {service: partial(export, result, result.summary) for service, export in EXPORTS.items()}
        return self.write(document_for(result, result.summary), remarks(result.summary), formats, result.charts)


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
            result = run_study(declaration, [models], keywords, display, outputs.files.values())
    except (Interrupted, MeasurementError) as stopped:
        result = stopped.result
    ignore_stop_signals()
    if result.plan.study.interrupted and not result.replicates:
        print_message("Interrupted before anything was timed.", "note")
        return result.exit_code
    return outputs.write_result(result) or result.exit_code


def present_saved_result(keywords: Keywords) -> int:
    outputs = Outputs(keywords)
    path = str(keywords["result"])
    result = Result.load(path)
    outputs.protect([path, *result.plan.source_files()])
    return outputs.write_result(result)


def present_inputs(keywords: Keywords) -> int:
    from ortperf.studies.inputs import work_out_inputs

    outputs = Outputs(keywords)
    case = work_out_inputs(**keywords)
    outputs.protect(case.source_files())
    code = outputs.write(inputs_document(case), input_remarks(case), {"json": lambda: as_json(case.workload)})
    return ExitCode.FAILED if case.workload.error else code


def present_providers(keywords: Keywords) -> int:
    from ortperf.studies.providers import survey_providers

    outputs = Outputs(keywords)
    survey = survey_providers(**keywords)
    return outputs.write(providers_document(survey), [], {"json": lambda: as_json(survey)})


def present_bindings(keywords: Keywords) -> int:
    from ortperf.studies.bindings import Trial, bindings

    outputs = Outputs(keywords)
    model = keywords.pop("model", None)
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
            on_read=outputs.protect,
            on_checked=show_discrepancies,
            on_progress=lambda share: bar.show(share, "timing"),
            **cast(BindingsKeywords, keywords),
        )

    formats = {"json": lambda: as_json(result.rows), "csv": lambda: to_csv(result.rows)}
    notes = [("note", note) for note in result.notes]
    code = outputs.write(bindings_document(result.rows), notes, formats, lambda: bindings_charts(result.rows))
    return code or (ExitCode.INTERRUPTED if result.interrupted else ExitCode.DONE)
