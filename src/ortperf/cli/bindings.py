"""Presents `ortperf bindings`."""

import sys
from collections.abc import Sequence
from typing import Any

from ortperf.cli.presenting import Outputs, quietly_if_closed
from ortperf.cli.progress import Bar
from ortperf.report import plotting, terminal
from ortperf.report.bindings import bindings_document, discrepancies_document
from ortperf.report.rows import to_csv
from ortperf.schema.result_file import as_json
from ortperf.studies.bindings import Heat, bindings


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

    def charts() -> list[plotting.Spec]:
        from ortperf.report.binding_chart import binding_chart
        from ortperf.report.charting import finished

        return [finished(binding_chart(result.rows))]

    code = outputs.emit(
        document, notes, {"json": lambda: as_json(result.rows), "csv": lambda: to_csv(result.rows)}, charts
    )
    return code or (130 if result.interrupted else 0)
