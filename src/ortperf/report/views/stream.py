"""The report of a stream: that of a run, a comparison or a sweep, led by the real-time factor."""

from types import ModuleType

from ortperf.report import phrases
from ortperf.report.document import Chart, Document
from ortperf.report.views import compare, run, sweep
from ortperf.schema import figures
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Summary
from ortperf.units import duration, figure

_PAIRS_LISTED = 3


def _plain_view(summary: Summary) -> ModuleType:
    if summary.comparisons:
        return compare
    return run if len(summary.cases) == 1 else sweep


def _real_time_sentence(case: CaseSummary) -> str:
    factor = case.stream.real_time_factor if case.stream else None
    chunk = f"A chunk takes {figures.value(case.latency_s.median, duration)}"
    if case.stream is None or case.stream.hop_s is None or factor is None:
        return f"{chunk}. For the real-time factor, give the time that a chunk advances with --hop."
    pace = f"{figure(1 / factor.value)} times faster than real time" if factor.value < 1 else "too slow for real time"
    value = figures.with_error(factor, figure)
    return f"{chunk} of its {duration(case.stream.hop_s)}: a real-time factor of {value}, {pace}."


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    report: Document = _plain_view(summary).document(measurement, summary, roomy)
    timed = [case for case in summary.cases if case.latency_s.median]
    if len(summary.cases) == 1:
        report.conclusions[:0] = map(_real_time_sentence, timed)
    else:
        report.conclusions += [f"{case.label}: {_real_time_sentence(case)}" for case in timed]
    pairs = [f"{output} feeds {name}" for output, name in summary.cases[0].state.items()]
    if pairs:
        report.facts.insert(0, ("State", phrases.listing(pairs, _PAIRS_LISTED)))
    return report


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    return list(_plain_view(summary).charts(measurement, summary))
