"""The report of generations: one compact table, and a verdict for the first token and for the later ones."""

from collections.abc import Iterator

from ortperf.report import phrases
from ortperf.report.document import Chart, Document, Fact, Table
from ortperf.report.quality import detail_tables, with_answers
from ortperf.schema import figures
from ortperf.schema.budgets import Objective
from ortperf.schema.case_summary import CaseSummary, Generation
from ortperf.schema.comparison import Comparison
from ortperf.schema.figures import change, span
from ortperf.schema.measurement import Measurement
from ortperf.schema.metrics import METRICS
from ortperf.schema.script import GenerationInfo
from ortperf.schema.summary import Summary
from ortperf.units import byte_size, duration, figure, percent, plural

_TEXT_CHARACTERS = 200
_CASES_TOLD = 4  # The table has them all.
_DEFINITIONS = (
    "The first token includes any encoder, the prompt and, at a rate, the wait. A token is the median of the later "
    "ones. 'One user/s' is how fast those reach one user. 'All users/s' is every token over all the time."
)
_SUBJECTS = {"first_token_s": "its first token is", "token_s": "its later tokens are"}


def _main_row(case: CaseSummary, made: Generation) -> dict[str, str]:
    return {
        "": case.label,
        "first token": "failed" if case.error else figures.with_error(made.first_token_s, duration),
        "its p90": figures.value(made.first_token_p90_s, duration),
        "token": figures.with_error(made.token_s, duration),
        "one user/s": figures.value(made.tokens_per_s, figure),
        "all users/s": figures.value(made.total_tokens_per_s, figure),
        "memory": figures.value(case.peak_rss_bytes, byte_size),
        "loss": figures.value(case.quality.loss if case.quality else None, figures.share),
    }


def _detail_row(case: CaseSummary, made: Generation) -> dict[str, str]:
    return {
        "": case.label,
        "whole answer": figures.value(case.latency_s.median, duration),
        "prefill/s": figures.value(made.prefill_tokens_per_s, figure),
        "token p90": figures.value(made.token_p90_s, duration),
        "token p99": figures.value(made.token_p99_s, duration),
        "cache a token": byte_size(made.cache_bytes_per_token) if made.cache_bytes_per_token else "-",
        "real-time factor": figures.value(case.stream.real_time_factor if case.stream else None, figure),
        "error rate": figures.value(METRICS["error_rate"].of(case), figures.share),
        "load": figures.value(case.load_s, duration),
    }


def _queue_row(case: CaseSummary, objective: Objective | None) -> dict[str, str]:
    queueing = case.queueing
    assert queueing
    return {
        "": case.label,
        "meets": phrases.objective_outcome(case, objective) if objective else "-",
        "finished/s": figures.value(case.throughput_per_s, figure),
        "busy": percent(queueing.utilisation),
        "mean wait": duration(queueing.mean_waiting_s),
        "unfinished": f"{queueing.unfinished:,}" if queueing.unfinished else "-",
    }


def _range_text(lowest: int, highest: int) -> str:
    return f"{lowest:,}" if lowest == highest else f"{lowest:,} to {highest:,}"


def _prompt_table(generations: list[tuple[CaseSummary, Generation]]) -> list[Table]:
    """Only Cases on the prompts of the first one that has this figure are in it."""

    def bands(made: Generation) -> list[list[str]]:
        return [[_range_text(band.shortest, band.longest), f"{band.prompts:,}"] for band in made.by_prompt]

    first = next((made for _, made in generations[:_CASES_TOLD] if made.by_prompt), generations[0][1])
    alike = [(case, made) for case, made in generations[:_CASES_TOLD] if bands(made) == bands(first)]
    rows = [
        [*band, *(figures.value(made.by_prompt[place].first_token_s, duration) for _, made in alike)]
        for place, band in enumerate(bands(first))
    ]
    columns = ["tokens", "prompts", *(case.label for case, _ in alike)]
    return [Table(columns, rows, "The first token by the length of the prompt")] if rows else []


def _lone_sentence(case: CaseSummary, made: Generation) -> str:
    if case.error or made.first_token_s is None:
        return "Nothing was timed." if not case.runs else "The worker failed."
    sentence = f"The first token takes {figures.with_error(made.first_token_s, duration)}"
    if made.first_token_p90_s and (made.prompts > 1 or case.queueing):
        sentence += f", and {duration(made.first_token_p90_s.value)} at p90"
    sentence += ", waiting included." if case.queueing else "."
    if made.tokens_per_s:
        rate = figures.with_error(made.tokens_per_s, lambda tokens: f"{figure(tokens)} tokens a second")
        sentence += f" After it, one user gets {rate}."
    if case.stream and case.stream.real_time_factor and made.audio_s:
        sentence += f" The real-time factor is {figures.with_error(case.stream.real_time_factor, figure)}."
    if error_rate := METRICS["error_rate"].of(case):
        sentence += f" The word error rate is {figures.with_interval(error_rate, figures.share)}."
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


def _lengths_text(info: GenerationInfo) -> str:
    given, made = (
        _range_text(min(lengths), max(lengths))
        for lengths in (info.prompt_lengths or [info.prompt_tokens], info.answer_lengths or [info.new_tokens])
    )
    batch = f", in a batch of {info.batch}" if info.batch > 1 else ""
    sound = f", for {duration(sum(info.audio_s))} of sound in all" if info.audio_s else ""
    return f"{given} given and {made} made{batch}{sound}"


def _facts(
    measurement: Measurement, summary: Summary, generations: list[tuple[CaseSummary, Generation]]
) -> Iterator[Fact]:
    def labelled(case: CaseSummary, text: str, among: int) -> str:
        return f"{case.label}: {text}" if among > 1 else text

    for comparison in summary.comparisons:
        if text := _logits_text(comparison):
            yield "Logits", labelled(summary.cases[comparison.case], text, len(summary.comparisons))
    infos = [case.workload.generation for case in measurement.plan.cases if case.workload.generation]
    if infos and infos[0].prompt_text:
        yield "Prompt", repr(infos[0].prompt_text[:_TEXT_CHARACTERS])
    cases_by_text: dict[str, CaseSummary] = {}
    for case, made in generations:
        if made.text is not None:
            cases_by_text.setdefault(made.text[:_TEXT_CHARACTERS], case)
    for text, case in cases_by_text.items():
        yield "Text", labelled(case, repr(text), len(cases_by_text))
    yield "Tokens", "; ".join(dict.fromkeys(map(_lengths_text, infos)))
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
        told = generations[:_CASES_TOLD] if summary.best is None else [generations[summary.best], generations[-1]]
        conclusions += [f"{case.label}: {_lone_sentence(case, made)}" for case, made in told]
    tables = []
    if any(case.runs for case in summary.cases):
        tables = [Table.of([row(case, made) for case, made in generations]) for row in (_main_row, _detail_row)]
        if rows := [_queue_row(case, measurement.plan.study.objective) for case in summary.cases if case.queueing]:
            tables.append(Table.of(rows))
        tables += _prompt_table(generations)
    if len(generations) == 1 and METRICS["error_rate"].of(summary.cases[0]):
        tables += detail_tables(summary, [0], roomy)
    report = Document("Generation", conclusions, tables, facts=list(_facts(measurement, summary, generations)))
    return with_answers(report, measurement.plan, summary, roomy)


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.cases import context_chart, prompt_chart
    from ortperf.report.charts.quality import quality_charts
    from ortperf.report.charts.samples import timeline_chart

    return [
        prompt_chart(summary),
        context_chart(summary),
        *quality_charts(measurement, summary),
        timeline_chart(measurement, summary),
    ]
