"""The report of `ortperf providers`."""

from ortperf.report.document import Document, Table
from ortperf.schema.survey import Survey
from ortperf.schema.target import LOCAL
from ortperf.units import in_words

_STATUS_ORDER = ("loads", "fails", "absent")


def _provider_table(survey: Survey) -> Table:
    states = sorted(survey.providers, key=lambda state: _STATUS_ORDER.index(state.status))
    rows = [[state.name, state.status, " ".join(state.detail.split())] for state in states]
    return Table.of_text(["provider", "status", ""], rows)


def _device_table(survey: Survey) -> Table:
    rows = [[str(index), device.name, device.kind, device.vendor] for index, device in enumerate(survey.devices)]
    return Table.of_text(["device", "provider", "kind", "vendor"], rows)


def _conclusion(survey: Survey) -> str:
    working = [state.name for state in survey.providers if state.status == "loads"]
    place = "here" if survey.target == LOCAL else f"on {survey.target}"
    return f"You can use {in_words(working)} {place}." if working else f"No provider loads {place}."


def providers_document(survey: Survey) -> Document:
    tables = [_provider_table(survey)]
    if survey.devices:
        tables.append(_device_table(survey))
    facts = [("Library", survey.library)]
    return Document(f"ONNX Runtime {survey.runtime_version}", [_conclusion(survey)], tables, facts=facts)
