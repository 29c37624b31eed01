"""The report of a comparison: a plain sentence for each Case, and one table."""

from collections.abc import Iterator

from ortperf.report import phrases
from ortperf.report.data_sets import compared_size_table
from ortperf.report.document import Document, Table
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Comparison, Estimate, Summary
from ortperf.units import byte_size, duration, figure, percent, plural

_CASES_SIDE_BY_SIDE = 3
_LEAST_FACTOR = 1.25  # A smaller change reads better as a percentage.
_NOTABLE_RATIO = 1.2  # Load time, first run and memory join the sentence if they are shown to differ by this much.
_ERROR_NAMES = {"max_abs_error": "largest error", "cosine": "lowest cosine"}


def change(ratio: Estimate, less: str = "faster", more: str = "slower") -> str:
    """Such as '2.3x faster (2.2 to 2.4)' or '4.1% slower (3.0% to 5.2%)'. The interval must exclude 1."""
    assert ratio.low is not None and ratio.high is not None
    if ratio.value > 1:
        word, (value, low, high) = more, (ratio.value, ratio.low, ratio.high)
    else:
        word, (value, low, high) = less, (1 / ratio.value, 1 / ratio.high, 1 / ratio.low)
    if value < _LEAST_FACTOR:
        return f"{percent(value - 1)} {word} ({percent(low - 1)} to {percent(high - 1)})"
    digits = 2 if figure(low, 2) != figure(high, 2) else 3
    return f"{figure(value, digits)}x {word} ({figure(low, digits)} to {figure(high, digits)})"


def _span(ratio: Estimate) -> str:
    if ratio.low is None or ratio.high is None:
        return "one run of each gives no interval"
    if (ratio.half_width or 0) > 1:
        return "too few runs for a useful interval"
    return f"{ratio.low - 1:+.1%} to {ratio.high - 1:+.1%}"


def latency_sentence(found: Comparison, summary: Summary) -> str:
    case = summary.cases[found.case].label
    base = summary.cases[found.base].label
    if found.ratio is None:
        return f"{case} cannot be compared with {base}: one of them failed."
    if found.verdict in ("faster", "slower"):
        text = f"{case} is {change(found.ratio)} than {base}"
    elif found.verdict == "same":
        text = f"{case} is as fast as {base} ({_span(found.ratio)})"
    else:
        text = f"It is unclear whether {case} differs from {base} in latency ({_span(found.ratio)})"
    if found.sets_compared:
        text += f", over {plural(found.sets_compared, 'data set')}"
    if not found.paired:
        text += ", on unpaired evidence"
    if found.different_work:
        text += ", but on different inputs"
    return f"{text}."


def _further_sentences(found: Comparison) -> Iterator[str]:
    if blamed := found.set_to_blame:
        yield (
            f"{blamed.name} accounts for {blamed.share:.0%} of the added time: "
            f"it takes {duration(blamed.case_s)}, against {duration(blamed.base_s)}."
        )
    ratios = {"load time": found.load_ratio, "first run": found.first_run_ratio, "peak memory": found.peak_rss_ratio}
    for name, ratio in ratios.items():
        if ratio and ratio.low and ratio.high and (ratio.low > _NOTABLE_RATIO or ratio.high < 1 / _NOTABLE_RATIO):
            yield f"Its {name} is {change(ratio, 'lower', 'higher')}."


def _gate_sentence(summary: Summary, limit: float) -> str:
    allowed = f"the limit of +{limit * 100:g}%"
    if any(case.status == "failed" for case in summary.cases):
        return "Gate: failed, since a case did not run."
    if any(case.outputs == "differ" for case in summary.cases):
        return "Gate: failed, since outputs differ."
    for found in summary.comparisons:
        if found.gate == "fail":
            cause = (
                f" on {allowed}, since {found.gate_reason}" if found.gate_reason else f", shown to be beyond {allowed}"
            )
            return f"Gate: failed{cause}."
    for found in summary.comparisons:
        if found.gate == "undecided" and found.gate_reason:
            return f"Gate: undecided on {allowed}, since {found.gate_reason}."
        if found.gate == "undecided":
            return f"Gate: undecided, not shown to be within or beyond {allowed}."
    return f"Gate: passed, shown to be within {allowed}."


def _metric_ratio(found: Comparison, name: str) -> str:
    return phrases.with_error(found.metrics[name].ratio, "{:.3f}".format) if name in found.metrics else ""


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _verdict(summary: Summary, index: int, found: Comparison | None) -> str:
    if summary.cases[index].error:
        return "failed"
    if found:
        return found.verdict if found.ratio else "-"
    return "base" if any(other.base == index for other in summary.comparisons) else "no partner"


def _column(measurement: Measurement, summary: Summary, index: int) -> dict[str, str]:
    case = summary.cases[index]
    compared = next((found for found in summary.comparisons if found.case == index), None)
    found = compared or Comparison(base=index, case=index, ratio=None, verdict="unclear")
    return {
        "median": phrases.with_error(case.latency_s.median, duration),
        "ratio": f"{found.ratio.value:.3f}" if found.ratio else "",
        "95% interval": phrases.interval(found.ratio, "{:.3f}".format),
        "verdict": _verdict(summary, index, compared),
        "ratio of means": _metric_ratio(found, "mean"),
        "ratio of p90s": _metric_ratio(found, "p90"),
        "load time": phrases.with_error(case.load_s, duration),
        "first run": phrases.with_error(case.first_run_s, duration),
        "peak memory": phrases.value(case.peak_rss_bytes, byte_size),
        "file size": byte_size(measurement.plan.cases[index].model.size_bytes),
        "max abs error": _number(found.max_abs_error, ".3g"),
        "max rel error": _number(found.max_rel_error, ".3g"),
        "cosine": _number(found.cosine, ".6f"),
        "top-1 agreement": _number(found.top1_agreement, ".1%"),
        "outputs": found.output_mismatch or ("" if case.outputs == "unchecked" else case.outputs),
    }


def comparison_table(measurement: Measurement, summary: Summary, indexes: list[int]) -> Table:
    columns = [_column(measurement, summary, index) for index in indexes]
    labels = [summary.cases[index].label for index in indexes]
    names = [name for name in columns[0] if any(column[name] not in ("", "-") for column in columns)]
    if len(indexes) <= _CASES_SIDE_BY_SIDE:
        return Table(["", *labels], [[name, *(column[name] for column in columns)] for name in names])
    rows = [[label, *(column[name] for name in names)] for label, column in zip(labels, columns, strict=True)]
    return Table(["", *names], rows)


def _output_facts(summary: Summary) -> Iterator[tuple[str, str]]:
    """How many data sets the errors rest on, and where the worst ones are."""
    for found in summary.comparisons[:_CASES_SIDE_BY_SIDE]:
        case = summary.cases[found.case]
        parts = []
        if found.sets_checked is not None and case.data_sets.count > 1:
            parts.append(f"checked on {found.sets_checked:,} of {case.data_sets.count:,} data sets")
        for field, name in _ERROR_NAMES.items():
            if found.max_abs_error and (place := found.error_places.get(field)):
                parts.append(f"{name} in '{place.output}'" + (f" of {place.data_set}" if place.data_set else ""))
        if parts:
            prefix = f"{case.label}: " if len(summary.comparisons) > 1 else ""
            yield "Outputs", prefix + "; ".join(parts)


def comparison_document(measurement: Measurement, summary: Summary) -> Document:
    document = Document("Comparison")
    for found in summary.comparisons:
        document.conclusions.append(" ".join([latency_sentence(found, summary), *_further_sentences(found)]))
    if limit := measurement.plan.study.fail_above:
        document.conclusions.append(_gate_sentence(summary, limit))
    document.tables = [comparison_table(measurement, summary, list(range(len(summary.cases))))]
    if len(summary.cases) <= _CASES_SIDE_BY_SIDE:
        document.tables += compared_size_table(summary.cases)
    rounds = [case.rounds for case in summary.cases]
    round_range = f"{min(rounds)} to {max(rounds)}" if min(rounds) < max(rounds) else str(rounds[0])
    document.facts = [*_output_facts(summary), ("Rounds", round_range), *phrases.setting_facts(measurement, summary)]
    return document
