"""The report of a load test."""

from ortperf.report import phrases
from ortperf.report.document import Document, Table
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import CaseSummary, Summary
from ortperf.units import duration, figure, percentile_name


def _sentences(measurement: Measurement, summary: Summary) -> list[str]:
    objective, last = measurement.plan.study.objective, summary.cases[-1]
    beside = (
        f"Back to back, the median is {phrases.value(last.latency_s.median, duration)} "
        f"at {phrases.value(last.throughput_per_s, figure)} a second."
    )
    if objective and summary.best is not None:
        return [
            f"Of the rates tried, the highest shown to meet {objective} is {summary.cases[summary.best].label}.",
            beside,
        ]
    if objective:
        hopeful = any(case.queueing and case.meets_slo is None for case in summary.cases)
        return [
            f"No rate tried was shown to meet {objective}." + (" Some seem to: raise --max-time." if hopeful else ""),
            beside,
        ]
    return [
        *(
            f"At {case.label}, the median is {phrases.with_error(case.latency_s.median, duration)}, waiting included."
            for case in summary.cases[:-1][:4]
            if case.queueing
        ),
        beside,
    ]


def _row(case: CaseSummary, percentiles: list[str], judged: bool) -> dict[str, str]:
    found = case.queueing
    return {
        "": case.label,
        "finished/s": "failed" if case.error else phrases.value(case.throughput_per_s, figure),
        **{percentile_name(name): phrases.value(case.latency_s[name], duration) for name in percentiles},
        "mean wait": duration(found.mean_waiting_s) if found else "-",
        "mean service": duration(found.mean_service_s) if found else phrases.value(case.latency_s.mean, duration),
        "unfinished": f"{found.unfinished:,}" if found else "-",
        "meets": {True: "yes", False: "no", None: "not shown"}[case.meets_slo] if found and judged else "-",
    }


def load_document(measurement: Measurement, summary: Summary) -> Document:
    objective, first = measurement.plan.study.objective, measurement.plan.cases[0]
    percentiles = list(dict.fromkeys(["median", *([objective.percentile] if objective else ["p90", "p99"])]))
    table = Table.of([_row(case, percentiles, bool(objective)) for case in summary.cases])
    late = [case.queueing.lateness_p99_s for case in summary.cases if case.queueing and case.queueing.lateness_p99_s]
    lateness = f"the generator was late by {duration(max(late))} at p99" if late else "no request found a caller free"
    facts = [("Arrivals", f"{first.traffic.arrivals}; {lateness}"), *phrases.setting_facts(measurement, summary)]
    return Document(f"Load on {first.model.source}", _sentences(measurement, summary), [table], facts=facts)
