"""The result file: a Measurement with its Summary, as one JSON object."""

import contextlib
from collections.abc import Sequence

import msgspec

from ortperf.errors import ResultFileError
from ortperf.schema.measurement import FORMAT, Measurement, Replicate
from ortperf.schema.summary import Summary
from ortperf.schema.upgrade import upgrade


class ResultFile(Measurement, kw_only=True):
    """An ortperf result. The summary is derived: loading ignores it and computes it again."""

    summary: Summary


class _Header(msgspec.Struct):
    format: int


def _without_surrogates(item: object) -> object:
    """A file name that the locale could not decode holds surrogates, which JSON cannot."""
    if isinstance(item, str):
        return item.encode(errors="surrogateescape").decode(errors="replace")
    if isinstance(item, dict):
        return {_without_surrogates(key): _without_surrogates(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_without_surrogates(part) for part in item]
    return item


def as_json(item: object) -> str:
    """One line of JSON."""
    try:
        return msgspec.json.encode(item).decode() + "\n"
    except UnicodeError:
        return as_json(_without_surrogates(msgspec.to_builtins(item)))


def encode(measurement: Measurement, summary: Summary) -> str:
    return as_json(ResultFile(plan=measurement.plan, replicates=measurement.replicates, summary=summary))


def _indexes_are_valid(measurement: Measurement) -> bool:
    plan = measurement.plan
    indexes = [replicate.case for replicate in measurement.replicates]
    indexes += [index for members in (*plan.groups, *plan.study.pairs) for index in members]
    has_subject = bool(plan.cases or plan.study.recording)
    return has_subject and all(plan.groups) and all(0 <= index < len(plan.cases) for index in indexes)


def _format_of(content: bytes, name: str) -> int:
    try:
        return msgspec.json.decode(content, type=_Header).format
    except msgspec.ValidationError as error:
        raise ResultFileError(f"{name} is not an ortperf result ({error}). Save one with --json.") from None
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        cause = "is cut short or damaged" if content.lstrip().startswith(b"{") else "is not an ortperf result"
        raise ResultFileError(f"{name} {cause} ({error}). Save it again with --json.") from None


def decode(content: bytes, name: str, journal_lines: Sequence[bytes] = ()) -> Measurement:
    """Reads a result of any released format, and any further rounds of a journal. `name` is for messages."""
    version = _format_of(content, name)
    if version > FORMAT:
        raise ResultFileError(
            f"{name} has format {version}, newer than this ortperf reads ({FORMAT}). Upgrade ortperf."
        )
    try:
        measurement = msgspec.json.decode(content, type=Measurement)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ResultFileError(f"{name} is damaged, or not an ortperf result: {error}.") from None
    with contextlib.suppress(msgspec.DecodeError):  # A kill may have cut the last line short.
        for line in journal_lines:
            measurement.replicates.append(msgspec.json.decode(line, type=Replicate))
    if version < 1 or not _indexes_are_valid(measurement):
        raise ResultFileError(f"{name} is damaged: its format or its cases do not add up.")
    upgrade(measurement, content)
    return measurement


def result_schema() -> dict[str, object]:
    """The JSON Schema of the result file. `make schema` saves it in the docs."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(ResultFile)}
