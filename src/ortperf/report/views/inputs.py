"""The report of `ortperf inputs`."""

from ortperf.report.document import Document, Remark, Table
from ortperf.schema.plan import Case
from ortperf.units import shape_text


def input_table(case: Case) -> Table:
    rows = [
        [name, info.dtype, shape_text(info.shape), info.values, info.reason]
        for name, info in case.workload.inputs.items()
    ]
    return Table.of_text(["input", "type", "shape", "values", "why"], rows)


def _dimension_table(case: Case) -> Table:
    reasons = case.workload.dim_reasons
    rows = [[name, str(size), reasons.get(name, "")] for name, size in case.workload.dims.items()]
    return Table(["dimension", "size", "why"], rows, text_columns=(0, 2))


def inputs_document(case: Case) -> Document:
    tables = [input_table(case)]
    if case.workload.dims:
        tables.append(_dimension_table(case))
    if case.workload.state:
        rows = [[pair.output, pair.input, pair.reason] for pair in case.workload.state]
        tables.append(Table.of_text(["output", "feeds the input", "why"], rows))
    return Document(case.label, tables=tables)


def input_remarks(case: Case) -> list[Remark]:
    workload = case.workload
    remarks = [("note", note) for note in workload.notes]
    remarks += [("degenerate-input", doubt) for doubt in workload.doubts]
    if workload.error:
        remarks.append(("error", workload.error))
    return remarks
