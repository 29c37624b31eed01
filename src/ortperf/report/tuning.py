"""The report of a tuning."""

from ortperf.report import snippets, wording
from ortperf.report.comparison import change, comparison_table
from ortperf.report.document import Document
from ortperf.report.sweep import case_table
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import CaseSummary, Summary
from ortperf.schema.units import duration, figure, plural


def _cpu_per_run(case: CaseSummary) -> str:
    return (
        duration(case.busy_cores.value / case.throughput_per_s.value)
        if case.busy_cores and case.throughput_per_s
        else "-"
    )


def _sentences(measurement: Measurement, summary: Summary) -> list[str]:
    study, ratio, challenger = measurement.plan.study, summary.comparisons[0].ratio, summary.cases[1]
    if summary.best is None:
        return [f"No setting tried meets {study.objective}." if study.objective else "The confirmation failed."]
    if summary.best == 0:
        why = "changes the outputs" if challenger.outputs == "differ" else "is not shown to be over 1% better"
        text = "The default is fine" + (
            f": the best other setting, {challenger.label}, {why}." if challenger.label != "default" else "."
        )
    elif ratio and ratio.high and ratio.high < 1:
        text = (
            f"Use {challenger.label}: it is {change(ratio)} than the "
            f"default{', in runs a second' * (study.goal == 'throughput')}."
        )
    else:
        text = f"Use {challenger.label}: the default " + (
            f"does not meet {study.objective}." if study.objective else "failed."
        )
    unsure = study.objective and summary.cases[summary.best].meets_slo is None
    return [
        text,
        *(
            [f"It seems to meet {study.objective}, but that is not shown: confirm it with 'ortperf load'."]
            if unsure
            else []
        ),
    ]


def tuning_document(measurement: Measurement, summary: Summary) -> Document:
    plan = measurement.plan
    document = Document(f"Tuning {plan.cases[0].model.source} for {plan.study.goal}")
    tried = plural(sum(case.stage == "search" for case in plan.cases), "setting")
    document.facts = [("Search", f"{tried} tried"), *wording.setting_facts(measurement, summary)]
    if not summary.comparisons:
        document.conclusions, document.tables = (
            ["Nothing was confirmed. These are quick trials."],
            [case_table(measurement, summary)],
        )
        return document
    table, pair = comparison_table(measurement, summary, [0, 1]), summary.cases[:2]
    table.rows = [row for row in table.rows if row[0] not in ("file size", "first run", "max rel error", "cosine")]
    table.rows += [
        ["runs a second", *(wording.with_error(case.throughput_per_s, figure) for case in pair)],
        ["busy cores", *(wording.value(case.busy_cores, "{:.2f}".format) for case in pair)],
        ["CPU time a run", *map(_cpu_per_run, pair)],
    ]
    document.conclusions, document.tables = _sentences(measurement, summary), [table]
    if summary.best is not None:
        document.code = [
            ("Flags", snippets.flags(plan.cases[summary.best])),
            ("Python", snippets.python(plan.cases[summary.best])),
        ]
    return document
