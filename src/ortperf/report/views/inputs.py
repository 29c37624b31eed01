"""The report of `ortperf inputs`."""

from ortperf.report.document import Document, Table
from ortperf.schema.plan import Case
from ortperf.units import shape_text


def input_tables(case: Case) -> list[Table]:
    workload = case.workload
    rows = [
        [name, info.dtype, shape_text(info.shape), info.values, info.reason] for name, info in workload.inputs.items()
    ]
    sizes = [[name, str(size), workload.dim_reasons.get(name, "")] for name, size in workload.dims.items()]
    tables = [Table(["input", "type", "shape", "values", "why"], rows, text_columns=(0, 1, 2, 3, 4))]
    return tables + ([Table(["dimension", "size", "why"], sizes, text_columns=(0, 2))] if sizes else [])


def inputs_document(case: Case) -> Document:
    return Document(case.label, tables=input_tables(case))


def input_remarks(case: Case) -> list[tuple[str, str]]:
    workload = case.workload
    found = [("note", note) for note in workload.notes] + [("degenerate-input", doubt) for doubt in workload.doubts]
    return found + ([("error", workload.error)] if workload.error else [])
