"""Prints and saves what a command found."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ortperf.cli.entry import hold_signals, silence_stdout
from ortperf.cli.flags import FORMATS
from ortperf.cli.progress import Bar, ProgressDisplay
from ortperf.errors import OrtperfError, UsageError
from ortperf.files import check_writable, refuse_models, refuse_overwriting, write_whole
from ortperf.report.document import Document, complain
from ortperf.report.formats import terminal
from ortperf.report.formats.html import to_html
from ortperf.report.formats.image import Spec, check_plot_path, image, require_charts
from ortperf.report.formats.markdown import to_markdown
from ortperf.report.formats.rows import to_csv
from ortperf.report.layout import document_for, remarks
from ortperf.report.views.bindings import bindings_document, discrepancies_document
from ortperf.schema.result_file import as_json
from ortperf.studies.bindings import Heat, bindings
from ortperf.studies.result import Interrupted, MeasurementError, Result


@contextlib.contextmanager
def quietly_if_closed() -> Iterator[None]:
    """A reader that has gone changes neither the files saved nor the exit code."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        silence_stdout()


class Outputs:
    """Where a command's result goes. Paths are checked at once, before anything is measured."""

    def __init__(self, options: dict[str, Any]) -> None:
        """Takes the output options out of `options`."""
        self._targets: dict[str, str] = {name: options.pop(name) for name in FORMATS if name in options}
        places = [target if target == "-" else os.path.realpath(target) for target in self._targets.values()]
        if any(places.count(place) > 1 for place in places if place != os.devnull):
            raise UsageError("Two outputs go to the same place. Give each a file of its own.")
        self._files = {name: Path(target) for name, target in self._targets.items() if target != "-"}
        self.piped = len(self._files) < len(self._targets)
        if "html" in self._targets:
            require_charts("--html")
        if "plot" in self._targets:
            check_plot_path(self._targets["plot"])
        refuse_models(self._files.values())
        for path in self._files.values():
            check_writable(path)

    def protect(self, sources: Iterable[str]) -> None:
        refuse_overwriting(self._files.values(), sources)

    def emit(
        self,
        document: Document,
        notes: Sequence[tuple[str, str]],
        formats: dict[str, Callable[[], str]],
        charts: Callable[[], list[Spec]] = list,
    ) -> int:
        """Files come first, and one that fails does not stop the others. Returns 1 if any did.

        `formats` has those that cannot be made from the Document alone.
        """
        texts = {
            "markdown": lambda: to_markdown(document, notes),
            "html": lambda: to_html(document, notes, charts()),
        } | formats

        def render(name: str, target: str) -> bytes:
            return image(charts(), target) if name == "plot" else texts[name]().encode(errors="backslashreplace")

        code = 0
        for name, path in self._files.items():
            try:
                write_whole(path, render(name, str(path)))
            except OrtperfError as error:
                complain(str(error))
                code = 1
        piped = [name for name in self._targets if name not in self._files]
        with quietly_if_closed():
            if piped:
                sys.stdout.buffer.write(render(piped[0], "-"))
            else:
                sys.stdout.write(terminal.to_text(document))
        with contextlib.suppress(BrokenPipeError):
            terminal.print_remarks(notes, terminal.console(stderr=True))
        return code

    def present(self, result: Result) -> int:
        formats = {"json": result.to_json, "csv": result.to_csv, "html": result.to_html}
        return self.emit(document_for(result, result.summary), remarks(result.summary), formats, result.charts)


def conduct(study: Callable[..., Result], models: object, options: dict[str, Any]) -> int:
    outputs = Outputs(options)
    try:
        with ProgressDisplay(outputs.protect) as display:
            result = study(models, watcher=display, **options)
    except (Interrupted, MeasurementError) as stopped:
        result = stopped.result
    hold_signals()
    if result.plan.study.interrupted and not result.replicates:
        complain("Interrupted before anything was timed.", "note")
        return result.exit_code
    return outputs.present(result) or result.exit_code


def present_bindings(model: str | None, options: dict[str, Any]) -> int:
    outputs, bar = Outputs(options), Bar()

    def checked(heats: Sequence[Heat]) -> None:
        rows = [
            {"name": each.name, "runtime_version": each.runtime_version, "dim": heat.dim, "discrepancy": error}
            for heat in heats
            for each, error in zip(heat.contenders, heat.discrepancies, strict=True)
        ]
        with quietly_if_closed():
            print(terminal.to_text(discrepancies_document(rows)), file=sys.stderr if outputs.piped else sys.stdout)
        bar.__enter__()

    try:
        result = bindings(
            model,
            on_read=outputs.protect,
            on_checked=checked,
            on_progress=lambda share: bar.show(share, "timing"),
            **options,
        )
    finally:
        bar.__exit__()
    document, notes = bindings_document(result.rows), [("note", note) for note in result.notes]

    def charts() -> list[Spec]:
        from ortperf.report.charts.cases import binding_chart
        from ortperf.report.charts.style import finished

        return [finished(binding_chart(result.rows))]

    code = outputs.emit(
        document, notes, {"json": lambda: as_json(result.rows), "csv": lambda: to_csv(result.rows)}, charts
    )
    return code or (130 if result.interrupted else 0)
