"""How one Case differs from its base, in speed and in outputs."""

from typing import Literal

from ortperf.schema.checks import GateOutcome
from ortperf.schema.estimate import Estimate
from ortperf.schema.record import Record

Verdict = Literal["faster", "slower", "same", "unclear"]


class MetricRatio(Record, kw_only=True):
    ratio: Estimate | None
    verdict: Verdict


class SetToBlame(Record, kw_only=True):
    """A data set that accounts for much more than its share of a slowdown."""

    name: str
    base_s: float
    case_s: float
    share: float  # Of all the time that the case adds.


class ErrorPlace(Record, kw_only=True):
    output: str
    data_set: str


class TimeChange(Record, kw_only=True):
    """The time of one operator type or module in a run, on both sides of a profile. A side that lacks it has 0."""

    name: str
    base_s: float
    case_s: float
    change_s: float  # Negative where the case is faster.
    notable: bool  # The change is more than 2% of all the time.


class Comparison(Record, kw_only=True):
    """One Case against its base. Both are indexes into the Summary's `cases`. A ratio is the Case over the base."""

    base: int
    case: int
    ratio: Estimate | None
    verdict: Verdict
    paired: bool = True
    confidence: float = 0.95  # Of each interval. With several comparisons it is higher, so that all hold at 95%.
    metrics: dict[str, MetricRatio] = {}  # By the name of the metric: the mean, p90, and a generation's parts.
    sets_compared: int | None = None  # The data sets that both sides timed, where they share several.
    set_to_blame: SetToBlame | None = None
    different_work: str | None = None  # How the inputs of the two sides differ, if the user did not vary them.
    gate: GateOutcome | None = None
    gate_reason: str | None = None  # Where something other than `ratio` decided the gate.
    seconds_to_settle: int | None = None
    load_ratio: Estimate | None = None
    first_run_ratio: Estimate | None = None
    peak_rss_ratio: Estimate | None = None
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    max_scaled_error: float | None = None  # An output's largest error over its largest value.
    cosine: float | None = None
    top1_agreement: float | None = None  # The lowest, of the outputs that are class scores or logits.
    top1_rows: int | None = None  # The predictions that it is a share of.
    error_places: dict[str, ErrorPlace] = {}  # Where each of the extremes was found, by its field.
    sets_checked: int | None = None
    scale: float | None = None  # The length of an example or a part over the base's, where that is furthest from 1.
    rms_error: float | None = None  # Over the base's RMS, in the worst output.
    is_rounding: bool = False  # The order of float arithmetic could account for every difference.
    output_mismatch: str | None = None
    mismatch_is_text: bool = False  # `output_mismatch` is only another text, such as the name of a class.
    gives_non_finite: bool = False  # An output holds NaN or infinity where the base's is finite.
    random_outputs: list[str] = []  # Those of the base that differ between its own runs, and are not compared.
    checked_all: bool = False  # `sets_checked` are all the data sets.
    unchecked: str | None = None  # Why some output could not be compared, and what would allow it.
    operator_changes: list[TimeChange] = []  # In a profile. The largest change is first.
    module_changes: list[TimeChange] = []
