"""What one timed unit is, when it is more than one run: data that the native loop executes.

Values live in named slots. A slot starts as the data set's value of the same name, if it has one.
"""

from typing import Literal

from msgspec import Struct

# Which columns of a table a step takes: its new tokens, all up to its last, or only the first or last of the new ones.
Span = Literal["new", "all", "first", "last"]
PhaseSpan = tuple[int, int, int]  # A Phase's start, width and steps.

PROMPT_INPUT = "input_ids"  # The name under which a prompt is described, whatever the model calls it.


class Window(Struct, kw_only=True):
    """An input that is some columns of a table, which has a column for each position in the sequence."""

    table: str
    span: Span
    shape: list[int]  # -1 stands for the number of columns.


class Phase(Struct, kw_only=True):
    """Steps that differ only in their position. A step is one run of one model."""

    model: int = 0  # An index into the Case's `models`.
    steps: int = 1
    start: int = 0  # The position of its first new token.
    width: int = 0  # The new tokens in each step.
    windows: dict[str, Window] = {}  # By input.
    reads: dict[str, str] = {}  # The slot of each other input.
    writes: dict[str, str] = {}  # The slot of each output that a later step reads.
    results: dict[str, str] = {}  # For each output that the caller would get, the name under which it is checked.
    yields_token: bool = False  # Its one result is then the logits.


class Buffer(Struct, kw_only=True):
    dtype: str
    shape: list[int]


class Script(Struct, kw_only=True):
    phases: list[Phase]
    setup: list[Phase] = []  # Run once in a process, untimed.
    restarts: bool = True  # Each unit begins with the slots as they first were. Otherwise they carry over.
    in_place: dict[str, Buffer] = {}  # The slots that one buffer serves, as both input and output.
    token_table: str | None = None  # None for a model that takes no tokens.
    greedy: bool = False  # Each step's top token goes into that table's next column.
    is_chain: bool = False  # Each phase is another model on its own inputs, and is timed apart too.
    vocabulary: int = 0  # The length of a row of logits.
    suppressed: list[int] = []  # The tokens that are never picked,
    suppressed_first: list[int] = []  # and those that are not picked first.
    # Where each data set is a prompt of its own: its span of each phase. Those in `phases` are the first prompt's.
    spans: list[list[PhaseSpan]] = []

    @property
    def steps(self) -> int:
        """Of the longest unit."""
        by_prompt = (sum(steps for _, _, steps in spans) for spans in self.spans)
        return max(by_prompt, default=sum(phase.steps for phase in self.phases))

    @property
    def is_generation(self) -> bool:
        return self.restarts and any(phase.yields_token for phase in self.phases)


class StatePair(Struct, kw_only=True):
    """An output that feeds an input of the next run."""

    output: str
    input: str
    reason: str


class GenerationInfo(Struct, kw_only=True):
    """What was learnt of a decoder before it was timed. With several prompts, a length is their median."""

    prompt_tokens: int
    new_tokens: int
    batch: int = 1
    prompt_is_text: bool = True  # False where an encoder reads sound or a picture.
    has_cache: bool = True
    cache_bytes_per_token: int | None = None
    verified: bool | None = None  # None where the model allows no loop check.
    doubt: str | None = None  # Why the check could not tell.
    text: str | None = None  # What it wrote after its first prompt.
    prompt_lengths: list[int] = []  # These two are by prompt, where the script has spans.
    answer_lengths: list[int] = []
    audio_s: list[float] = []  # The length of each recording.
    ends_itself: bool = False  # The tokens after each prompt are the first model's answer, up to its end token.
    prompt_text: str | None = None  # That of the first prompt.
    tokens: list[int] = []  # Its own answer to that, if it was asked for one before it was timed.
    transcripts: list[str] = []  # What it heard in each recording.
