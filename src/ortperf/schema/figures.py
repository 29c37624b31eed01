"""Estimates as short texts, for the messages of checks and for reports alike."""

import math
from collections.abc import Callable

from ortperf.schema.case_summary import Quality
from ortperf.schema.estimate import Estimate
from ortperf.schema.metrics import Unit
from ortperf.units import WIDEST_MARGIN, byte_size, duration, figure, margin, percent, some_of

Formatter = Callable[[float], str]

_FINEST_SHARE = 1e-5
_COARSE_SHARE = 10


def share(value: float) -> str:
    """Such as '88.5%'. What is only nearly nothing, or nearly all, is not rounded to that."""
    distance = min(abs(value), abs(1 - value))
    if 0 < distance < _FINEST_SHARE:
        return "under 0.001%" if abs(value) < 0.5 else "over 99.999%"
    if value >= _COARSE_SHARE:
        return f"{value:,.0%}"
    decimals = 0 if not distance else max(1, 1 - math.floor(math.log10(100 * distance)) if distance < 0.01 else 1)
    return f"{value:,.{min(decimals, 3)}%}"


FORMATTERS: dict[Unit, Formatter] = {
    "seconds": duration,
    "bytes": byte_size,
    "per-second": lambda rate: f"{figure(rate)}/s",
    "factor": figure,
    "share": share,
    "cores": "{:.2f}".format,
    "joules": lambda joules: f"{figure(joules)} J" if joules >= 1 else f"{figure(1000 * joules)} mJ",
    "watts": lambda watts: f"{figure(watts)} W",
}

# What a loss is of, by the metric that labels give, or else by the task.
_LOSSES = {
    "own_metric": "of your metric",
    "accuracy": "in accuracy",
    "error_rate": "in error rate",
    "recall": "in recall",
    "rms_error": "in RMS error",
    "classes": "of the top classes",
    "sequence": "of the decoded sequence",
    "detection": "of the detections",
    "scores": "of the scores over 0.5",
    "embedding": "of the cosine at worst",
    "language": "in predicting the same tokens",
    "audio": "of the spectrogram",
    "values": "as relative error",
}
_WIDEST_INTERVAL = 1000  # Bounds that are this many times apart say nothing.
_LEAST_FACTOR = 1.25  # A smaller change reads better as a percentage.


def value(estimate: Estimate | None, formatter: Formatter) -> str:
    """Such as '1.20 ms', or '-'."""
    return "-" if estimate is None else formatter(estimate.value)


def interval(estimate: Estimate | None, formatter: Formatter) -> str:
    """Such as '1.18 ms to 1.22 ms'. Empty if there is no interval."""
    if estimate is None or estimate.low is None or estimate.high is None:
        return ""
    if estimate.low > 0 and estimate.high > _WIDEST_INTERVAL * estimate.low:
        return "too few runs"
    return f"{formatter(estimate.low)} to {formatter(estimate.high)}"


def with_error(estimate: Estimate | None, formatter: Formatter) -> str:
    """Such as '1.20 ms ±1.7%' or, where the interval is vast, 'about 327 ms (90.0 ms to 1.20 s)'."""
    if estimate is None or estimate.half_width is None:
        return value(estimate, formatter)
    if estimate.half_width > WIDEST_MARGIN:
        return f"about {formatter(estimate.value)} ({interval(estimate, formatter)})"
    return f"{formatter(estimate.value)} {margin(estimate.half_width)}"


def change(ratio: Estimate, less: str = "faster", more: str = "slower") -> str:
    """Such as '2.3x faster (2.2 to 2.4)' or '4.1% slower (3.0% to 5.2%)'. The interval must exclude 1."""
    assert ratio.low is not None and ratio.high is not None
    word = more if ratio.value > 1 else less
    factors = [ratio.value, ratio.low, ratio.high]
    if ratio.value <= 1:
        factors = [1 / ratio.value, 1 / ratio.high, 1 / ratio.low]
    value, low, high = factors
    if value < _LEAST_FACTOR:
        # A speed rises by the inverse of the ratio. Any other figure falls by a share of what it was.
        falls = ratio.value < 1 and less != "faster"
        value, low, high = (1 - 1 / factor if falls else factor - 1 for factor in factors)
        return f"{percent(value)} {word} ({percent(low)} to {percent(high)})"
    digits = 2 if figure(low, 2) != figure(high, 2) else 3
    return f"{figure(value, digits)}x {word} ({figure(low, digits)} to {figure(high, digits)})"


def span(ratio: Estimate) -> str:
    if ratio.low is None or ratio.high is None:
        return "one run of each gives no interval"
    if (ratio.half_width or 0) > 1:
        return "too few runs for a useful interval"
    return f"{ratio.low - 1:+.1%} to {ratio.high - 1:+.1%}"


def percent_change(ratio: Estimate | None) -> str:
    """Such as '+20.4% (+18.8% to +22.0%)'."""
    return f"{ratio.value - 1:+.1%} ({span(ratio)})" if ratio else "no ratio"


def with_interval(estimate: Estimate | None, formatter: Formatter) -> str:
    """Such as '88.0% (84.4% to 91.0%)'."""
    if estimate is None or estimate.low is None or estimate.high is None or estimate.low == estimate.high:
        return value(estimate, formatter)
    return f"{formatter(estimate.value)} ({formatter(estimate.low)} to {formatter(estimate.high)})"


def loss_clause(quality: Quality) -> str:
    """Such as 'loses 1.0% (-0.2% to 2.3%) in accuracy, on all 400 examples'. It needs a loss."""
    assert quality.loss
    if quality.non_finite:
        broken = some_of(quality.non_finite, quality.examples, "example")
        return f"gives NaN or infinity in {broken}, which is a total loss"
    examples = some_of(quality.examples, quality.of, "example")
    verb, amount = ("gains", quality.loss.negated()) if quality.loss.value < 0 else ("loses", quality.loss)
    clause = f"{verb} {with_interval(amount, share)} {_LOSSES[quality.loss_metric or quality.task]}, on {examples}"
    agreement = quality.metrics.get("agreement")
    if quality.loss_metric == "accuracy" and agreement and (changed := round((1 - agreement.value) * quality.examples)):
        clause += f", and gives another class in {changed:,}"
    return clause
