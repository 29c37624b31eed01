"""The report of a comparison: one table, and a plain sentence for each Case."""

from ortperf.report import wording
from ortperf.report.document import Document, Table
from ortperf.schema.measurement import Measurement
from ortperf.schema.summary import Comparison, Estimate, Summary
from ortperf.schema.units import byte_size, duration, figure, percent

_CASES_SIDE_BY_SIDE = 3


def change(ratio: Estimate, less: str = "faster", more: str = "slower") -> str:
    """Such as '2.3x faster (2.2 to 2.4)' or '4.1% slower (3.0% to 5.2%)'. The interval must exclude 1."""
    assert ratio.low is not None and ratio.high is not None
    value, low, high = (
        (ratio.value, ratio.low, ratio.high) if ratio.value > 1 else (1 / ratio.value, 1 / ratio.high, 1 / ratio.low)
    )
    word = more if ratio.value > 1 else less
    if value < 1.25:
        return f"{percent(value - 1)} {word} ({percent(low - 1)} to {percent(high - 1)})"
    digits = 2 if figure(low, 2) != figure(high, 2) else 3
    return f"{figure(value, digits)}x {word} ({figure(low, digits)} to {figure(high, digits)})"


def sentence(found: Comparison, summary: Summary, latency_only: bool = False) -> str:
    case, base, ratio = summary.cases[found.case].label, summary.cases[found.base].label, found.ratio
    if ratio is None:
        return f"{case} cannot be compared with {base}: one of them failed."
    span = (
        "one round gives no interval"
        if ratio.low is None or ratio.high is None
        else f"{ratio.low - 1:+.1%} to {ratio.high - 1:+.1%}"
    )
    if found.verdict == "unclear" and (ratio.half_width or 0) > 1:
        span = "too few rounds for a useful interval"
    if found.verdict in ("faster", "slower"):
        text = f"{case} is {change(ratio)} than {base}"
    elif found.verdict == "same":
        text = f"{case} is as fast as {base} ({span})"
    else:
        text = f"It is unclear whether {case} differs from {base} in latency ({span})"
    text += "." if found.paired else ", on unpaired evidence."
    for name, other in (
        ("load time", found.load_ratio),
        ("first run", found.first_run_ratio),
        ("peak memory", found.peak_rss_ratio),
    ):
        if not latency_only and other and other.low and other.high and (other.low > 1.2 or other.high < 1 / 1.2):
            text += f" Its {name} is {change(other, 'lower', 'higher')}."
    return text


def _gate_sentence(summary: Summary, limit: float) -> str:
    states, allowed = {each.gate for each in summary.comparisons}, f"the limit of +{limit * 100:g}%"
    if any(case.status == "failed" for case in summary.cases):
        return "Gate: failed, since a case did not run."
    if any(case.outputs == "differ" for case in summary.cases):
        return "Gate: failed, since outputs differ."
    if "fail" in states:
        return f"Gate: failed, shown to be beyond {allowed}."
    return (
        f"Gate: undecided, not shown to be within or beyond {allowed}."
        if "undecided" in states
        else f"Gate: passed, shown to be within {allowed}."
    )


def _column(measurement: Measurement, summary: Summary, index: int) -> dict[str, str]:
    case, found = summary.cases[index], next((each for each in summary.comparisons if each.case == index), None)
    ratio, errors = found and found.ratio, (found.max_abs_error, found.max_rel_error) if found else (None, None)
    return {
        "median": wording.with_error(case.latency_s.median, duration),
        "ratio": f"{found.ratio.value:.3f}" if found and found.ratio else "",
        "95% interval": wording.interval(found.ratio, "{:.3f}".format) if found and ratio else "",
        "verdict": "failed" if case.error else "base" if not found else found.verdict if found.ratio else "-",
        "load time": wording.with_error(case.load_s, duration),
        "first run": wording.with_error(case.first_run_s, duration),
        "peak memory": wording.value(case.peak_rss_bytes, byte_size),
        "file size": byte_size(measurement.plan.cases[index].model.size_bytes),
        "max abs error": "" if errors[0] is None else f"{errors[0]:.3g}",
        "max rel error": "" if errors[1] is None else f"{errors[1]:.3g}",
        "cosine": f"{found.cosine:.6f}" if found and found.cosine is not None else "",
        "outputs": (found and found.output_mismatch) or ("" if case.outputs == "unchecked" else case.outputs),
    }


def comparison_table(measurement: Measurement, summary: Summary, indexes: list[int]) -> Table:
    columns, labels = (
        [_column(measurement, summary, index) for index in indexes],
        [summary.cases[index].label for index in indexes],
    )
    names = [name for name in columns[0] if any(column[name] for column in columns)]
    if len(indexes) <= _CASES_SIDE_BY_SIDE:
        return Table(["", *labels], [[name, *(column[name] for column in columns)] for name in names])
    return Table(
        ["", *names],
        [[label, *(column[name] for name in names)] for label, column in zip(labels, columns, strict=True)],
    )


def comparison_document(measurement: Measurement, summary: Summary) -> Document:
    document = Document("Comparison", [sentence(found, summary) for found in summary.comparisons])
    if limit := measurement.plan.study.fail_above:
        document.conclusions.append(_gate_sentence(summary, limit))
    document.tables = [comparison_table(measurement, summary, list(range(len(summary.cases))))]
    rounds = sorted({case.rounds for case in summary.cases})
    document.facts = [
        ("Rounds", " to ".join(map(str, dict.fromkeys((rounds[0], rounds[-1]))))),
        *wording.setting_facts(measurement, summary),
    ]
    return document
