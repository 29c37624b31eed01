"""The report of `ortperf providers`."""

from ortperf.report.document import Document, Table
from ortperf.schema.summary import Survey


def providers_document(survey: Survey) -> Document:
    order = "loads", "fails", "absent"
    states = sorted(survey.providers, key=lambda state: order.index(state.status))
    rows = [[state.name, state.status, " ".join(state.detail.split())] for state in states]
    tables = [Table(["provider", "status", ""], rows, text_columns=(0, 1, 2))]
    if survey.devices:
        rows = [[str(index), each.name, each.kind, each.vendor] for index, each in enumerate(survey.devices)]
        tables.append(Table(["device", "provider", "kind", "vendor"], rows, text_columns=(0, 1, 2, 3)))
    return Document(f"ONNX Runtime {survey.runtime_version}", tables=tables, facts=[("Library", survey.library)])
