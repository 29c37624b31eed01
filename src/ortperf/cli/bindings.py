"""Presents `ortperf bindings`."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ortperf.cli.presenting import Outputs
from ortperf.cli.progress import Bar
from ortperf.report import plotting, terminal
from ortperf.report.bindings import bindings_document, discrepancies_document
from ortperf.report.markdown import to_markdown
from ortperf.report.rows import to_csv
from ortperf.studies.bindings import Heat, bindings


def present_bindings(model: str | None, options: dict[str, Any]) -> int:
    outputs, bar = Outputs(options), Bar()

    def checked(heats: Sequence[Heat]) -> None:
        rows = [
            {"name": each.name, "runtime_version": each.runtime_version, "dim": heat.dim, "discrepancy": error}
            for heat in heats
            for each, error in zip(heat.contenders, heat.discrepancies, strict=True)
        ]
        out = terminal.console(stderr=outputs.piped)
        terminal.print_document(discrepancies_document(rows), out)
        out.print()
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

    def render(name: str, target: str) -> bytes:
        if name == "plot":
            from ortperf.report.binding_chart import binding_chart

            return plotting.image(binding_chart(result.rows).to_dict(), target)
        if name == "json":
            return msgspec.json.encode(result.rows) + b"\n"
        return (to_csv(result.rows) if name == "csv" else to_markdown(document, notes)).encode()

    code = outputs.emit(document, render)
    terminal.print_remarks(notes, terminal.console(stderr=True))
    return code or (130 if result.interrupted else 0)
