"""The report of a load test."""

from ortperf.report import phrases
from ortperf.report.document import Chart, Document, Table
from ortperf.schema import figures
from ortperf.schema.budgets import Objective
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.measurement import Measurement
from ortperf.schema.metrics import METRICS, Metric
from ortperf.schema.plan import BACK_TO_BACK, MEASURED, Plan, Role
from ortperf.schema.summary import Summary
from ortperf.units import duration, figure

_RATES_IN_CONCLUSION = 4


def _latency_metrics(objective: Objective | None) -> list[Metric]:
    """The median, and the percentiles that matter to this test."""
    percentiles = [objective.percentile] if objective else ["p90", "p99"]
    return [METRICS[name] for name in dict.fromkeys(["median", *percentiles])]


def _cases_with_role(plan: Plan, summary: Summary, role: Role) -> list[CaseSummary]:
    return [case for planned, case in zip(plan.cases, summary.cases, strict=True) if planned.role == role]


def _rate_sentence(case: CaseSummary) -> str:
    return f"At {case.label}, the median is {figures.with_error(case.latency_s.median, duration)}, waiting included."


def _back_to_back_sentence(case: CaseSummary) -> str:
    median = figures.with_error(case.latency_s.median, duration)
    return f"Back to back, the median is {median} at {figures.value(case.throughput_per_s, figure)} a second."


def _conclusions(plan: Plan, summary: Summary) -> list[str]:
    if not any(case.runs for case in summary.cases):
        return ["Nothing was timed."]
    rates = _cases_with_role(plan, summary, MEASURED)[:_RATES_IN_CONCLUSION]
    if plan.study.objective:
        rates = [] if summary.best is None else [summary.cases[summary.best]]
    sentences = [_rate_sentence(case) for case in rates if case.queueing]
    references = _cases_with_role(plan, summary, BACK_TO_BACK)
    if len(references) == 1 and references[0].runs:  # Varied settings have one each, which the table shows.
        sentences.append(_back_to_back_sentence(references[0]))
    return sentences


def _row(case: CaseSummary, objective: Objective | None) -> dict[str, str]:
    row = {
        "": case.label,
        "meets": phrases.objective_outcome(case, objective) if case.queueing and objective else "-",
        "finished/s": "failed" if case.error else figures.value(case.throughput_per_s, figure),
    }
    for metric in _latency_metrics(objective):
        row[metric.label] = figures.value(metric.of(case), duration)
    queueing = case.queueing
    return row | {
        "wait": duration(queueing.mean_waiting_s) if queueing else "-",
        "service": duration(queueing.mean_service_s) if queueing else figures.value(case.latency_s.mean, duration),
        "unfinished": f"{queueing.unfinished:,}" if queueing and queueing.unfinished else "-",
        "cores": figures.value(case.busy_cores, "{:.2f}".format),
    }


def _lateness(summary: Summary) -> str:
    if summary.lateness_p99_s is None:
        return "no request found a caller free"
    return f"the generator was late by {duration(summary.lateness_p99_s)} at p99"


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    plan = measurement.plan
    # A search that ends at once has only its back-to-back Case.
    subject = plan.cases[plan.index_of(MEASURED) or 0]
    arrivals = f"{subject.traffic.arrivals}; {_lateness(summary)}"
    return Document(
        f"Load on {subject.model.source}",
        conclusions=_conclusions(plan, summary),
        tables=[Table.of([_row(case, plan.study.objective) for case in summary.cases])],
        facts=[
            ("Arrivals", arrivals),
            ("Terms", "wait and service are means; cores is the CPU in use"),
            *phrases.setting_facts(measurement, summary),
        ],
    )


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.cases import load_chart
    from ortperf.report.charts.samples import timeline_chart

    objective = measurement.plan.study.objective
    return [load_chart(summary, _latency_metrics(objective), objective), timeline_chart(measurement, summary)]
