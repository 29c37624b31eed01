"""The report of `ortperf providers`."""

from ortperf.report.document import Document, Table
from ortperf.schema.survey import Survey

_STATUS_ORDER = ("loads", "fails", "absent")


def _provider_table(survey: Survey) -> Table:
    states = sorted(survey.providers, key=lambda state: _STATUS_ORDER.index(state.status))
    rows = [[state.name, state.status, " ".join(state.detail.split())] for state in states]
    return Table.of_text(["provider", "status", ""], rows)


def _device_table(survey: Survey) -> Table:
    rows = [[str(index), device.name, device.kind, device.vendor] for index, device in enumerate(survey.devices)]
    return Table.of_text(["device", "provider", "kind", "vendor"], rows)


def providers_document(survey: Survey) -> Document:
    tables = [_provider_table(survey)]
    if survey.devices:
        tables.append(_device_table(survey))
    return Document(f"ONNX Runtime {survey.runtime_version}", tables=tables, facts=[("Library", survey.library)])
