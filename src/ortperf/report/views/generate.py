"""The report of generations: one compact table, and a verdict for the first token and for the later ones."""

from collections.abc import Iterator

from ortperf.report import phrases
from ortperf.report.document import Chart, Document, Fact, Table
from ortperf.report.quality import with_answers
from ortperf.schema import figures
from ortperf.schema.figures import change, span
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import CaseSummary, Comparison, Generation, Summary
from ortperf.units import byte_size, duration, figure, plural

_TEXT_CHARACTERS = 200
_CASES_TOLD = 4  # The table has them all.
_DEFINITIONS = (
    "The first token includes any encoder and the prompt. A token is the median of the later ones. Prefill and "
    "decode are the prompt's tokens and the later tokens over their total time, for the whole batch."
)
_SUBJECTS = {"first_token_s": "its first token is", "token_s": "its later tokens are"}


def _main_row(case: CaseSummary, made: Generation) -> dict[str, str]:
    return {
        "": case.label,
        "first token": "failed" if case.error else figures.with_error(made.first_token_s, duration),
        "token": figures.with_error(made.token_s, duration),
        "prefill/s": figures.value(made.prefill_tokens_per_s, figure),
        "decode/s": figures.value(made.tokens_per_s, figure),
        "memory": figures.value(case.peak_rss_bytes, byte_size),
        "loss": figures.value(case.quality.loss if case.quality else None, figures.share),
    }


def _detail_row(case: CaseSummary, made: Generation) -> dict[str, str]:
    return {
        "": case.label,
        "in all": figures.value(case.latency_s.median, duration),
        "token p90": figures.value(made.token_p90_s, duration),
        "token p99": figures.value(made.token_p99_s, duration),
        "cache a token": byte_size(made.cache_bytes_per_token) if made.cache_bytes_per_token else "-",
        "real-time factor": figures.value(case.stream.real_time_factor if case.stream else None, figure),
        "load": figures.value(case.load_s, duration),
    }


def _lone_sentence(case: CaseSummary, made: Generation) -> str:
    if case.error or made.first_token_s is None:
        return "Nothing was timed." if not case.runs else "The worker failed."
    sentence = f"The first token takes {figures.with_error(made.first_token_s, duration)}."
    if made.tokens_per_s:
        rate = figures.with_error(made.tokens_per_s, lambda tokens: f"{figure(tokens)} tokens a second")
        sentence += f" After it, the model makes {rate}."
    return sentence


def _verdict_phrases(comparison: Comparison) -> Iterator[str]:
    for name, subject in _SUBJECTS.items():
        entry = comparison.metrics.get(name)
        if entry is None or entry.ratio is None:
            continue
        if entry.verdict in ("faster", "slower"):
            yield f"{subject} {change(entry.ratio)}"
        elif entry.verdict == "same":
            yield f"{subject} as fast ({span(entry.ratio)})"
        else:
            yield f"{subject} not shown to differ ({span(entry.ratio)})"


def _verdict_sentence(comparison: Comparison, summary: Summary) -> str:
    labels = f"{summary.cases[comparison.case].label} against {summary.cases[comparison.base].label}"
    verdicts = ", and ".join(_verdict_phrases(comparison)) or "one of them failed"
    caveat = ", but on different inputs" if comparison.different_work else ""
    return f"{labels}: {verdicts}{caveat}."


def _logits_text(comparison: Comparison) -> str:
    if comparison.output_mismatch:
        return comparison.output_mismatch
    if comparison.cosine is None:
        return ""
    if not comparison.max_abs_error:
        return "equal at every step"
    text = f"lowest cosine {comparison.cosine:.4f}, at {comparison.error_places['cosine'].data_set}"
    if comparison.top1_agreement is not None:
        text += f"; the same top token in {comparison.top1_agreement:.0%} of the steps"
    return text


def _lengths_text(made: Generation) -> str:
    batch = f", in a batch of {made.batch}" if made.batch > 1 else ""
    return f"{made.prompt_tokens:,} given and {made.new_tokens:,} made{batch}"


def _facts(
    measurement: Measurement, summary: Summary, generations: list[tuple[CaseSummary, Generation]]
) -> Iterator[Fact]:
    def labelled(case: CaseSummary, text: str, among: int) -> str:
        return f"{case.label}: {text}" if among > 1 else text

    for comparison in summary.comparisons:
        if text := _logits_text(comparison):
            yield "Logits", labelled(summary.cases[comparison.case], text, len(summary.comparisons))
    for case, made in generations:
        if made.text is not None:
            yield "Text", labelled(case, repr(made.text[:_TEXT_CHARACTERS]), len(generations))
    yield "Tokens", "; ".join(dict.fromkeys(_lengths_text(made) for _, made in generations))
    if all(made.verified for _, made in generations):
        yield "Loop check", "passed: decoding gives the logits that reading the same tokens at once gives"
    if timed := [case for case in summary.cases if case.runs]:
        more = ", or more" if len(timed) > 1 else ""
        fewest = min(timed, key=lambda case: case.runs)
        yield (
            "Timed",
            f"{plural(fewest.runs, 'generation')} in {plural(fewest.rounds, 'round')}{more}",
        )
        yield "Terms", _DEFINITIONS
    yield from phrases.setting_facts(measurement, summary)


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    generations = [(case, case.generation) for case in summary.cases if case.generation]
    conclusions = [_verdict_sentence(comparison, summary) for comparison in summary.comparisons]
    if len(generations) == 1:
        conclusions.append(_lone_sentence(*generations[0]))
    elif not summary.comparisons:
        conclusions += [f"{case.label}: {_lone_sentence(case, made)}" for case, made in generations[:_CASES_TOLD]]
    tables = []
    if any(case.runs for case in summary.cases):
        tables = [Table.of([row(case, made) for case, made in generations]) for row in (_main_row, _detail_row)]
    report = Document("Generation", conclusions, tables, facts=list(_facts(measurement, summary, generations)))
    return with_answers(report, measurement.plan, summary, roomy)


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.cases import context_chart
    from ortperf.report.charts.quality import quality_charts
    from ortperf.report.charts.samples import timeline_chart

    return [context_chart(summary), *quality_charts(measurement, summary), timeline_chart(measurement, summary)]
