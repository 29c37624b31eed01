"""The report of `ortperf inputs`."""

from ortperf.report.document import Document, Remark, Table
from ortperf.report.phrases import with_families
from ortperf.schema.plan import Case
from ortperf.units import families, shape_text


def input_table(case: Case) -> Table:
    cells = {
        name: [info.dtype, shape_text(info.shape), info.values, info.reason]
        for name, info in case.workload.inputs.items()
    }
    return Table.of_text(["input", "type", "shape", "values", "why"], with_families(cells))


def _dimension_table(case: Case) -> Table:
    workload = case.workload
    cells = {
        name: [str(size), workload.dim_sources.get(name, ""), workload.dim_reasons.get(name, "")]
        for name, size in workload.dims.items()
    }
    return Table(["dimension", "size", "source", "why"], with_families(cells), text_columns=(0, 2, 3))


def _state_table(case: Case) -> Table:
    pairs = case.workload.state
    pattern_of = {name: pattern for pattern, names in families(pair.input for pair in pairs).items() for name in names}
    rows = with_families({pair.output: [pattern_of[pair.input], pair.reason] for pair in pairs})
    if len(rows) == len(pairs):
        rows = [[pair.output, pair.input, pair.reason] for pair in pairs]
    return Table.of_text(["output", "feeds the input", "why"], rows)


def inputs_document(case: Case) -> Document:
    tables = [input_table(case)]
    if case.workload.dims:
        tables.append(_dimension_table(case))
    if case.workload.state:
        tables.append(_state_table(case))
    sets = case.workload.sets
    facts = [("Data", f"{sets:,} sets, of which this is the first")] if sets > 1 else []
    return Document(case.label, tables=tables, facts=facts)


def input_remarks(case: Case) -> list[Remark]:
    workload = case.workload
    remarks = [("note", note) for note in workload.notes]
    if guess := workload.guess_message:
        remarks.append(("guessed-size", guess))
    remarks += [("degenerate-input", doubt) for doubt in workload.doubts]
    if workload.error:
        remarks.append(("error", workload.error))
    return remarks
