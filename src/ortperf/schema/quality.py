"""How a model's answers are to be judged, and what each example scored."""

from typing import Literal

from msgspec import Struct

from ortperf.schema.record import Record

TaskKind = Literal["classes", "sequence", "detection", "scores", "embedding", "language", "audio", "values", "ignore"]
Label = int | float | str | list[float]
# How a figure follows from a Series: from the ratio of its totals to its weights, or from its worst example.
Form = Literal["ratio", "root", "root-rise", "exp", "exp-rise", "worst"]

LOSS = "loss"  # The name of the Series that --max-loss limits. Every other is named after its metric.
TRANSCRIPT = "text"  # It stands in the place of an output's name, for what a speech model heard.
MOST_EXAMPLES = 2000  # The data sets that are judged by default.


class Example(Struct, frozen=True):
    """One row of a batch, as the user knows it."""

    name: str  # Such as "reviews.csv:12".
    text: str = ""
    label: Label | None = None
    folder: str = ""  # The sub-folder that holds its file.
    number: int | None = None  # Its place among all the examples, where the reader knows that.
    audio_s: float | None = None  # The length of a recording, before it was padded.


class SetExamples(Struct):
    batch: int
    examples: list[Example]  # Without the rows that only pad the batch.


class Task(Struct, kw_only=True, omit_defaults=True):
    """What one output means."""

    kind: TaskKind
    is_known: bool = True  # False where nothing told, and it is judged as plain values.
    uses_labels: bool = False
    classes: list[str] = []  # Their names, or the symbols of a transcript.
    class_count: int | None = None
    gives_label: bool = False  # It is the class itself, and not a score for each.
    is_probability: bool = False  # It comes from a sigmoid or a softmax.
    holds_logits: bool = False  # For scores, which then say yes above 0.
    left_out: str | None = None  # The part of the output that this task does not judge, unless the user chose it.
    blank: int | None = None  # The class that parts the symbols of a CTC output.
    is_speech: bool = False  # Letter case and punctuation are then no errors.
    boxes: str | None = None  # The output that holds the boxes of these logits, as in DETR.
    pooling: Literal["mean", "first", "last"] = "mean"
    joined_axis: int | None = None  # The axis of a final Concat, counted without the batch.
    tokens: str | None = None  # The input that holds the text of which a decoder predicts each next token.
    mask: str | None = None  # The input that marks the positions which are no padding.

    @property
    def loses_at_worst(self) -> bool:
        """Whether its loss is that of the worst example, and not a mean."""
        return self.kind == "embedding" and not self.uses_labels


class Series(Struct, kw_only=True, omit_defaults=True):
    """One figure's terms, for each example."""

    totals: list[float]
    weights: list[float] = []  # Empty if each is 1.
    form: Form = "ratio"
    least: float | None = None  # The usual range of an example's total over its weight, where it has one.
    most: float | None = None


class WorstExample(Record, kw_only=True):
    data_set: str  # The example's name.
    output: str
    text: str = ""
    expected: str | None = None
    reference: str | None = None  # The first Case's answer.
    answer: str | None = None
    set_index: int = 0  # Among all the data sets, of which the Workload may hold only the first.


class AnswerCount(Struct, kw_only=True):
    reference: str  # The first Case's class or, for the first Case itself, the label.
    answer: str
    count: int


class OutputScores(Struct, kw_only=True):
    """What the examples scored on one output, or on the user's own metric."""

    output: str
    task: TaskKind | Literal["metric"]
    examples: int = 0
    series: dict[str, Series] = {}
    worst: list[WorstExample] = []
    answer_counts: list[AnswerCount] = []  # The commonest pairs of classes.
    non_finite: int = 0  # The examples with NaN or infinity where the first Case is finite.
    unjudged: str | None = None  # Why some example has no loss, and what would give it one.
    only_class: str | None = None  # The one that the first Case gives for every example.
    collapse: str | None = None  # How the output has lost its variety, if it has.
