"""The report of a profile, and of the difference between two."""

from ortperf.report import phrases
from ortperf.report.document import Document, Table
from ortperf.report.views.compare import latency_sentence
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import CaseSummary, Summary
from ortperf.units import duration, figure

_OPERATORS, _MODULES, _NODES = 6, 5, 4


def _speed(flop_per_s: float | None) -> str:
    return figure(flop_per_s / 1e9) if flop_per_s else ""


def _end_of(name: str, length: int = 34) -> str:
    return name if len(name) <= length else "..." + name[3 - length :]


def _tables(case: CaseSummary, more: int) -> list[Table]:
    operators = [
        {
            "operator": each.op_type,
            "share": f"{each.share:.1%}",
            "a run": duration(each.seconds_per_run),
            "nodes": str(each.nodes),
            "GFLOP/s": _speed(each.flop_per_s),
        }
        for each in case.operators[: _OPERATORS * more]
    ]
    modules = [
        {"module": each.name, "share": f"{each.share:.1%}", "a run": duration(each.seconds_per_run)}
        for each in case.modules[: _MODULES * more]
    ]
    nodes = [
        {
            "slowest node": _end_of(each.name, 34 * more),
            "share": f"{each.share:.1%}",
            "GFLOP/s": _speed(each.flop_per_s),
            "shapes": " > ".join(
                "x".join(map(str, side[0])) or "scalar" for side in (each.inputs, each.outputs) if side
            ),
            "on": each.provider,
        }
        for each in case.slowest_nodes[: _NODES * more]
    ]
    named = any(each.name.startswith("/") for each in case.modules)
    return [Table.of(rows) for rows in (operators, modules if named else [], nodes) if rows]


def seconds_by(case: CaseSummary, kind: str) -> dict[str, float]:
    if kind == "operator":
        return {each.op_type: each.seconds_per_run for each in case.operators}
    return {each.name: each.seconds_per_run for each in case.modules}


def changes(base: CaseSummary, case: CaseSummary, kind: str) -> list[tuple[str, float, float]]:
    """Each operator's or module's time on both sides, largest difference first."""
    before, after = seconds_by(base, kind), seconds_by(case, kind)
    return sorted(
        ((name, before.get(name, 0), after.get(name, 0)) for name in before | after),
        key=lambda row: -abs(row[2] - row[1]),
    )


def _difference(base: CaseSummary, case: CaseSummary, document: Document, more: int) -> None:
    by_operator = changes(base, case, "operator")
    noticed = 0.02 * sum(max(before, after) for _, before, after in by_operator)
    for verb, sign in (("Won", -1), ("Added", 1)):
        parts = [
            f"{duration(abs(after - before))} in {name}" + (" (new)" if not before else " (gone)" if not after else "")
            for name, before, after in by_operator
            if sign * (after - before) > noticed
        ]
        document.conclusions += [f"{verb}: {', '.join(parts[:3])}."] if parts else []
    for kind, most in (("operator", _OPERATORS + 2), ("module", _MODULES)):
        rows = [
            [
                name,
                *(duration(each) if each else "-" for each in (before, after)),
                "-+"[after >= before] + duration(abs(after - before)),
            ]
            for name, before, after in changes(base, case, kind)[: most * more]
        ]
        if kind == "operator" or any(row[0].startswith("/") for row in rows):
            document.tables.append(Table([kind, base.label, case.label, "change"], rows))


def profile_document(measurement: Measurement, summary: Summary, more: int = 1) -> Document:
    """`more` multiplies the rows, where there is more room than one screen."""
    cases = summary.cases
    document = Document("Profile of " + " and ".join(case.label for case in cases))
    for found in summary.comparisons:
        document.conclusions.append(latency_sentence(found, summary))
        _difference(cases[found.base], cases[found.case], document, more)
    if len(cases) == 1:
        top = cases[0].operators[:1]
        document.conclusions = [
            f"{each.op_type} takes {each.share:.0%} of the node time; a run takes "
            f"{phrases.value(cases[0].latency_s.median, duration)} unprofiled."
            for each in top
        ] or ["No node was timed."]
        document.tables = _tables(cases[0], more)
    overheads = ", ".join(f"{case.profile_overhead.value - 1:+.0%}" for case in cases if case.profile_overhead)
    peaks = ", ".join(dict.fromkeys(_speed(case.reference_flop_per_s) for case in cases if case.reference_flop_per_s))
    document.facts = [("Overhead", f"{overheads} against an unprofiled run")] if overheads else []
    document.facts += (
        [("Reference", f"{peaks} GFLOP/s for a large float32 MatMul with the same threads")] if peaks else []
    )
    document.facts += [
        fact for fact in phrases.setting_facts(measurement, summary) if fact[0] in ("Data", "Inputs", "Runtime")
    ]
    return document
