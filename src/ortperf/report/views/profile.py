"""The report of a profile, and of the difference between two."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ortperf.report import phrases
from ortperf.report.document import Chart, Document, Fact, Table
from ortperf.report.views.compare import latency_sentence
from ortperf.schema import figures
from ortperf.schema.case_summary import CaseSummary, ModuleShare, NodeShare, OperatorShare
from ortperf.schema.comparison import Comparison, TimeChange
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary
from ortperf.units import byte_size, duration, figure


class _Room(NamedTuple):
    """How many rows each table may have, and how long a node's name may be."""

    operators: int
    operator_changes: int
    modules: int
    nodes: int
    name_length: int


_SCREEN = _Room(operators=6, operator_changes=8, modules=5, nodes=4, name_length=32)
_PAGE = _Room(operators=24, operator_changes=32, modules=20, nodes=16, name_length=136)
_CHANGES_IN_SENTENCE = 3
_ELLIPSIS = "..."


def _gigaflops(flop_per_s: float | None) -> str:
    return figure(flop_per_s / 1e9) if flop_per_s else ""


def _path_with(parts: list[str], kept_places: set[int]) -> str:
    path = "/".join(part if place in kept_places else _ELLIPSIS for place, part in enumerate(parts))
    return re.sub(r"\.\.\.(/\.\.\.)+", _ELLIPSIS, path)


def _short_name(name: str, length: int, counts: Counter[str]) -> str:
    """Keeps the rarest part of its path, as `counts` says. If they fit, the last part and other rare ones join it."""
    if len(name) <= length:
        return name
    parts = name.strip("/").split("/")
    rarest_place, *other_places = sorted(range(len(parts)), key=lambda place: counts[parts[place]])
    operator_place = len(parts) - 1
    kept_places = {rarest_place}
    for place in [operator_place, *other_places]:
        if len(_path_with(parts, kept_places | {place})) <= length:
            kept_places.add(place)
    path = _path_with(parts, kept_places)
    return path if len(path) <= length else _ELLIPSIS + path[len(_ELLIPSIS) - length :]


def short_names(names: Sequence[str], length: int) -> list[str]:
    """Names of nodes, cut so that they keep what tells them apart."""
    counts = Counter(part for name in names for part in set(name.split("/")))
    return [_short_name(name, length, counts) for name in names]


def _operator_row(operator: OperatorShare) -> dict[str, str]:
    return {
        "operator": operator.op_type,
        "share": f"{operator.share:.1%}",
        "a run": duration(operator.seconds_per_run),
        "nodes": str(operator.nodes),
        "GFLOP/s": _gigaflops(operator.flop_per_s),
    }


def _module_row(module: ModuleShare) -> dict[str, str]:
    return {"module": module.name, "share": f"{module.share:.1%}", "a run": duration(module.seconds_per_run)}


def _node_shapes(node: NodeShare) -> str:
    """Its first input and its first output, such as '64x256 > 64x10'."""
    shapes = [*node.inputs[:1], *node.outputs[:1]]
    return " > ".join("x".join(map(str, shape)) or "scalar" for shape in shapes)


def _limit(node: NodeShare) -> str:
    """Weights that are read faster than memory allows come from a cache."""
    if node.limited_by is None or node.ceiling_share is None:
        return ""
    is_cached = node.limited_by == "memory" and node.ceiling_share > 1
    return "memory, cached" if is_cached else f"{node.limited_by} {node.ceiling_share:.0%}"


def _node_row(node: NodeShare, name: str) -> dict[str, str]:
    return {
        "slowest node": name,
        "operator": node.op_type,
        "share": f"{node.share:.1%}",
        "GFLOP/s": _gigaflops(node.flop_per_s),
        "shapes": _node_shapes(node),
        "limit": _limit(node),
        "on": node.provider,
    }


def _any_named(modules: Sequence[ModuleShare | TimeChange]) -> bool:
    """False for a model whose nodes are not named by paths. They all fall in one nameless module."""
    return any(module.name.startswith("/") for module in modules)


def _share_tables(case: CaseSummary, room: _Room) -> Iterator[Table]:
    if case.operators:
        yield Table.of([_operator_row(operator) for operator in case.operators[: room.operators]])
    if _any_named(case.modules):
        yield Table.of([_module_row(module) for module in case.modules[: room.modules]])
    if case.slowest_nodes:
        nodes = case.slowest_nodes[: room.nodes]
        names = short_names([node.name for node in nodes], room.name_length)
        rows = [_node_row(node, name) for node, name in zip(nodes, names, strict=True)]
        telling = [column for column in rows[0] if any(row[column] not in ("", "cpu") for row in rows)]
        if room is _SCREEN:
            telling.remove("operator")
        if room is _SCREEN and {"limit", "GFLOP/s"} <= set(telling):  # They say much the same.
            telling.remove("GFLOP/s")
        yield Table.of([{column: row[column] for column in telling} for row in rows])


def _share_sentence(case: CaseSummary) -> str:
    median = figures.with_error(case.latency_s.median, duration)
    if not case.operators:
        return (
            f"A run takes {median}. The time of its nodes could not be measured." if case.runs else "No node was timed."
        )
    largest = case.operators[0]
    return f"{largest.op_type} takes {largest.share:.0%} of the node time; a run takes {median} unprofiled."


def _change_phrase(change: TimeChange) -> str:
    phrase = f"{duration(abs(change.change_s))} in {change.name}"
    if not change.base_s:
        return f"{phrase} (new)"
    if not change.case_s:
        return f"{phrase} (gone)"
    return phrase


def _change_sentences(comparison: Comparison) -> Iterator[str]:
    notable = [change for change in comparison.operator_changes if change.notable]
    changes_by_verb = {
        "Saved": [change for change in notable if change.change_s < 0],
        "Added": [change for change in notable if change.change_s > 0],
    }
    for verb, changes in changes_by_verb.items():
        if changes:
            yield f"{verb}: {', '.join(map(_change_phrase, changes[:_CHANGES_IN_SENTENCE]))}."


def _change_row(change: TimeChange) -> list[str]:
    sign = "-" if change.change_s < 0 else "+"
    return [
        change.name,
        duration(change.base_s) if change.base_s else "-",
        duration(change.case_s) if change.case_s else "-",
        sign + duration(abs(change.change_s)),
    ]


def _change_tables(comparison: Comparison, summary: Summary, room: _Room) -> Iterator[Table]:
    headings = [summary.cases[comparison.base].label, summary.cases[comparison.case].label, "change"]
    operators = comparison.operator_changes[: room.operator_changes]
    if operators:
        yield Table(["operator", *headings], [_change_row(change) for change in operators])
    modules = comparison.module_changes[: room.modules]
    if _any_named(modules):
        yield Table(["module", *headings], [_change_row(change) for change in modules])


def _by_case(texts: dict[str, str]) -> str:
    """Takes a text for each label. The labels are shown only if the texts differ."""
    distinct = set(texts.values())
    return distinct.pop() if len(distinct) == 1 else "; ".join(f"{label}: {text}" for label, text in texts.items())


def _ceilings(case: CaseSummary) -> str:
    memory = f", {byte_size(case.reference_bytes_per_s)}/s from memory" if case.reference_bytes_per_s else ""
    return f"{_gigaflops(case.reference_flop_per_s)} GFLOP/s in float32{memory}"


def _facts(measurement: Measurement, summary: Summary) -> Iterator[Fact]:
    overheads = {
        case.label: f"{case.profile_overhead.value - 1:+.0%}" for case in summary.cases if case.profile_overhead
    }
    if overheads:
        yield "Overhead", f"{_by_case(overheads)} against an unprofiled run"
    if ceilings := {case.label: _ceilings(case) for case in summary.cases if case.reference_flop_per_s}:
        yield "Ceilings", f"{_by_case(ceilings)}, with the same threads"
    for case in summary.cases:
        if nodes := case.peak_nodes[:_CHANGES_IN_SENTENCE]:
            names = short_names([node.name for node in nodes], _SCREEN.name_length)
            rises = [f"{name} +{byte_size(node.added_bytes)}" for node, name in zip(nodes, names, strict=True)]
            yield "Peak set by", (f"{case.label}: " if len(summary.cases) > 1 else "") + ", ".join(rises)
    for name, text in phrases.setting_facts(measurement, summary):
        if name != "Machine":  # The screen has no room for it.
            yield name, text


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    room = _PAGE if roomy else _SCREEN
    labels = " and ".join(case.label for case in summary.cases)
    report = Document(f"Profile of {labels}", facts=list(_facts(measurement, summary)))
    for case in summary.cases if not summary.comparisons else []:
        has_others = len(summary.cases) > 1
        report.conclusions.append(f"{case.label}: {_share_sentence(case)}" if has_others else _share_sentence(case))
        tables = list(_share_tables(case, room))
        if has_others and tables:
            tables[0].title = case.label
        report.tables += tables
    for comparison in summary.comparisons:
        report.conclusions += [latency_sentence(comparison, summary), *_change_sentences(comparison)]
        report.tables += _change_tables(comparison, summary, room)
    return report


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.samples import operator_chart

    return [operator_chart(summary)]
