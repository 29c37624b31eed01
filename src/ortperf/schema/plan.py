"""What is to be measured."""

import os
from collections.abc import Collection
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from ortperf.schema.budgets import Budget, Objective
from ortperf.schema.guesses import OtherGuess, SizeSource, guess_message
from ortperf.schema.inputs import InputInfo, Setting
from ortperf.schema.optimisation import Recipe, SearchRecord
from ortperf.schema.options import Goal, InputOptions, SequenceOptions, SessionOptions, Stopping, Tolerance, Traffic
from ortperf.schema.quality import Task
from ortperf.schema.recording import Recording
from ortperf.schema.script import GenerationInfo, Script, StatePair
from ortperf.schema.target import LOCAL

OldVersionState = Literal["unchanged", "new", "broken", "unknown"]

# What a Case is for. A study may have roles of its own, besides these and those of the helpers that analysis/ reads.
Role = str
MEASURED = "measured"  # What the user asked about.
BACK_TO_BACK = "back-to-back"  # The reference of a Case that runs at a rate.
OLD_VERSION = "old-version"  # A model as it was, beside today's.
SEARCH = "search"  # A quick trial, by itself.
PLAY_OFF = "play-off"  # A trial in turns with others.

_MOST_ROWS = 10_000  # A longer first axis is no batch of examples.


class ModelTraits(Struct, kw_only=True, omit_defaults=True):
    """What the graph shows of how it was made. A share is of all the weights' elements."""

    opset: int | None = None
    operators: dict[str, int] = {}  # The count of each type.
    listed_weights: int = 0  # Those that are also inputs.
    listed_share: float = 0.0
    float16_share: float = 0.0
    integer_conv_share: float = 0.0
    dequantised_share: float = 0.0  # Stored in bytes, for layers that compute in float.
    quantised_layers: int = 0  # Both their weights and their data come from a DequantizeLinear.
    has_signed_activations: bool = False
    float_packed_layers: int = 0  # MatMulNBits nodes that do not compute in int8.
    float_zero_layers: int = 0  # MatMulNBits nodes whose zero points are floats.
    is_quantised: bool = False
    float_share: float = 0.0
    float_branch_share: float = 0.0  # In float, and inside an If or a Loop.
    float_table_share: float = 0.0  # In float, and looked up by a Gather.
    flat_convolutions: int = 0  # Those of one dimension.
    conv_arithmetic: int = 0  # The nodes beside a convolution that do arithmetic with one constant number.
    spelt_activations: int = 0  # Hard sigmoids and clips that are written as arithmetic.
    repeated_constants: int = 0  # The Tile and Expand nodes that depend on no input.
    einsums: dict[str, str] = {}  # The equation of each, by its name.
    foldable_nodes: int = 0  # They depend on no input.
    training_nodes: list[str] = []  # The names of those that were exported in training mode.


class ModelFile(Struct, kw_only=True):
    source: str  # As the user gave it.
    path: str
    sha256: str  # Of the model file, without its external data.
    size_bytes: int  # With its external data.
    external_files: list[str] = []  # Relative to the model's folder.
    external_sha256: list[str] = []  # One for each external file. Empty in format 1.
    changed_ns: list[int] = []  # The status-change time of each of `files`, as of hashing.
    commit: str | None = None  # What was checked out, if the model lies in a git repository.
    score_outputs: list[str] = []  # The outputs that hold class scores or logits.
    traits: ModelTraits = field(default_factory=ModelTraits)

    @property
    def files(self) -> list[str]:
        """The model file, then its external data."""
        folder = os.path.dirname(self.path)
        return [self.path, *(os.path.join(folder, name) for name in self.external_files)]


class InputSize(Struct, kw_only=True):
    """The shapes that some of the data sets have in common."""

    inputs: dict[str, list[int]]
    size_bytes: int  # Of one such data set.
    batch: int | None = None  # The items in one run, where a free dimension counts them.


class JoinedOutput(Struct, kw_only=True):
    """How a last Concat lays out one example."""

    repeats: int  # The elements of the axes before the joined one.
    sizes: list[int]  # Of the parts, along the joined axis.


class Workload(Struct, kw_only=True):
    """The data that a Case is fed, as worked out from its options and its model."""

    inputs: dict[str, InputInfo] = {}  # Of the first data set.
    dims: dict[str, int] = {}
    dim_reasons: dict[str, str] = {}
    dim_sources: dict[str, SizeSource] = {}
    guessed: dict[str, int] = {}  # The sizes that nothing prescribed, apart from the batch.
    other_guess: OtherGuess | None = None
    batch: int | None = None  # The items in one run, where a free dimension counts them.
    batch_key: str | None = None  # That dimension.
    doubts: list[str] = []  # Reasons to think that these inputs skip the model's real work.
    error: str | None = None  # Why the Case cannot be measured.
    data_id: str = ""  # Equal for Cases that are fed the same data.
    sets: int = 1
    sampled_from: int | None = None  # The data sets that the user's files hold, if `sets` is only a sample of them.
    notes: list[str] = []
    file: str = ""  # The scratch file that holds the data while the Plan runs.
    expected_file: str = ""  # Likewise the expected outputs, if there are any.
    set_names: list[str] = []
    read_files: list[str] = []
    sizes: list[InputSize] = []  # Smallest first. Empty in format 1.
    size_of_set: list[int] = []  # For each data set, an index into `sizes`.
    generated: bool = False  # No input came from the user's data.
    prepared: bool = False  # It was made from text, pictures, sound or a table, in the way of this very model.
    plain: bool = False  # It was copied unread. Its outputs are only described if they fail a quick screen.
    padding_share: float = 0.0  # Of the positions in the user's data, those that a mask hides.
    joined_outputs: dict[str, JoinedOutput] = {}
    state: list[StatePair] = []
    script: Script | None = None  # None where a timed unit is one run.
    generation: GenerationInfo | None = None
    hop_s: float | None = None  # The length of sound that one unit covers.

    @property
    def guess_message(self) -> str | None:
        return guess_message(self.guessed, self.other_guess) if self.guessed else None

    @property
    def all_sets(self) -> int:
        return self.sampled_from or self.sets

    @property
    def has_made_up_cache(self) -> bool:
        """Whether the user's arrays follow a context that was generated. Text begins with an empty one."""
        state = [self.inputs[pair.input] for pair in self.state if pair.input in self.inputs]
        return not self.prepared and any(not info.is_given and all(info.shape) for info in state)

    @property
    def is_one_run(self) -> bool:
        """Whether a timed unit is a single run of one model."""
        return self.script is None

    @property
    def is_generation(self) -> bool:
        return bool(self.script and self.script.is_generation)

    @property
    def has_prompts(self) -> bool:
        """Whether it is a generation whose data sets are prompts, each with lengths of its own."""
        return bool(self.script and self.script.spans)

    @property
    def is_chain(self) -> bool:
        """Whether a timed unit calls several models in turn."""
        return bool(self.script and self.script.is_chain)

    @property
    def is_stream(self) -> bool:
        """Whether a timed unit is a chunk, which leaves state for the next."""
        return bool(self.script and self.state and not self.script.vocabulary)

    @property
    def has_untimed_setup(self) -> bool:
        """Such as the prefill before a step of decoding that is timed alone."""
        return bool(self.script and self.script.setup)

    @property
    def inferences(self) -> int:
        """In one timed unit."""
        return self.script.steps if self.script else 1

    @property
    def token_contexts(self) -> range:
        """Of a generation: for each token but the first, how many come before it."""
        if self.script is None:
            return range(0)
        if self.script.spans:
            return range(1, max(start + steps for *_, (start, _, steps) in self.script.spans))
        decode = self.script.phases[-1]
        return range(decode.start, decode.start + decode.steps)

    def session_runs(self, model: int, units: Collection[int]) -> Collection[int]:
        """The numbers of one model's runs within these timed units."""
        if self.script is None:
            return units
        before = sum(phase.steps for phase in self.script.setup if phase.model == model)
        in_unit = sum(phase.steps for phase in self.script.phases if phase.model == model)
        return {before + unit * in_unit + run for unit in units for run in range(in_unit)}

    def size_of(self, data_set: int) -> int:
        return self.size_of_set[data_set] if self.size_of_set else 0

    def rows_in(self, data_set: int) -> int:
        """Its examples. Where no free dimension counts them, the first axis of the first input does."""
        if not self.sizes:
            return self.batch or 1
        size = self.sizes[self.size_of(data_set)]
        first_shape = next(iter(size.inputs.values()), [])
        rows = size.batch or (first_shape[0] if len(first_shape) > 1 else 1)
        return rows if 0 < rows <= _MOST_ROWS else 1

    def set_name(self, data_set: int) -> str:
        """Empty for a lone set that was generated. A script's outputs are checked step by step."""
        if self.is_generation and not self.has_prompts:
            return f"step {data_set + 1}"
        if self.is_stream and self.sets == 1:
            return f"chunk {data_set + 1}"
        if data_set < len(self.set_names) and self.set_names[data_set]:
            return self.set_names[data_set]
        return f"set {data_set}" if self.sets > 1 else ""


class QualityPlan(Struct, kw_only=True):
    """How a Case's answers are judged."""

    tasks: dict[str, Task] = {}  # By output. A Case that is compared goes by those of its base.
    class_orders: dict[str, list[str]] = {}  # By output, where its model has the base's classes in another order.
    is_asked: bool = False  # Otherwise only the data sets that the output pass runs anyway are scored.
    examples: int | None = None  # The data sets to judge, if the user said.
    left_out: list[int] = []  # The data sets that serve another purpose, and are not scored.
    max_loss: float | None = None
    documents: Workload | None = None  # The texts that the labels name, which an embedding has to find.


class Case(Struct, kw_only=True):
    """One thing to measure: a model, its session options, its inputs and its traffic."""

    label: str
    model: ModelFile
    more_models: list[ModelFile] = []  # Those that a script also runs, such as an encoder.
    settings: dict[str, Setting] = {}  # What sets this Case apart from the others.
    input_options: InputOptions = field(default_factory=InputOptions)
    sequence: SequenceOptions = field(default_factory=SequenceOptions)
    session: SessionOptions = field(default_factory=SessionOptions)
    traffic: Traffic = field(default_factory=Traffic)
    tolerance: Tolerance = field(default_factory=Tolerance)
    workload: Workload = field(default_factory=Workload)
    only_outputs: list[str] = []  # If any are named, the others are not checked.
    measures_energy: bool = False
    budgets: list[Budget] = []
    fail_above: float | None = None  # In a suite, where each benchmark has a limit of its own.
    check_outputs: bool = False  # Likewise, whether outputs that differ from its base's are a failure.
    min_cosine: float | None = None  # Likewise, the lowest cosine that they may have with its base's.
    quality: QualityPlan | None = None
    old_version: OldVersionState | None = None  # In a suite: why the model has no old version beside it.
    standing: str = ""  # That in words, such as "is new since main". For an old version, where it is from.
    recipe: Recipe | None = field(default=None, name="treatment")  # Of a candidate in an optimisation.
    machine: str | None = None  # On a cluster.
    role: Role = MEASURED
    helps: int | None = None  # The Case that this one is only measured for.

    @property
    def models(self) -> list[ModelFile]:
        return [self.model, *self.more_models]

    @property
    def digests(self) -> list[str]:
        """Equal for Cases that run the same files."""
        return [digest for model in self.models for digest in (model.sha256, *model.external_sha256)]

    @property
    def size_bytes(self) -> int:
        return sum(model.size_bytes for model in self.models)

    @property
    def is_main(self) -> bool:
        """Whether it is a part of the study's answer, and not only a step toward that."""
        return self.helps is None and self.role not in (SEARCH, PLAY_OFF)

    @property
    def max_loss(self) -> float | None:
        return self.quality.max_loss if self.quality else None

    def is_sample_enough(self, sets_checked: int | None) -> bool:
        """Whether the user asked to check only so many data sets."""
        wanted = self.quality.examples if self.quality else None
        return wanted is not None and (sets_checked or 0) >= wanted

    def has_data_of(self, other: "Case") -> bool:
        return self.workload.data_id == other.workload.data_id

    def travelling_files(self) -> list[str]:
        """What another machine needs to measure this Case, besides the models' external data.

        A library that is no file here is looked for there.
        """
        data = filter(None, [self.workload.file, self.workload.expected_file])
        libraries = [*self.session.custom_ops, *self.session.plugins.values()]
        return [*(model.path for model in self.models), *data, *filter(os.path.isfile, libraries)]

    def relocated(self, places: dict[str, str]) -> "Case":
        """A copy with those files where that machine has put them. `places` has the new path for each old one."""
        workload = replace(
            self.workload,
            file=places.get(self.workload.file, ""),
            expected_file=places.get(self.workload.expected_file, ""),
        )
        session = replace(
            self.session,
            runtime=places.get(self.session.runtime or "", self.session.runtime),
            target=LOCAL,
            custom_ops=[places.get(library, library) for library in self.session.custom_ops],
            plugins={name: places.get(library, library) for name, library in self.session.plugins.items()},
        )
        model, *more_models = (replace(model, path=places[model.path]) for model in self.models)
        return replace(self, model=model, more_models=more_models, workload=workload, session=session)

    def source_files(self) -> list[str]:
        """The user's files that this Case reads, which no output may replace."""
        libraries = [*self.session.custom_ops, *self.session.plugins.values(), *filter(None, [self.session.runtime])]
        model_files = [file for model in self.models for file in model.files]
        return [*model_files, self.model.source, *libraries, *self.workload.read_files]


class Study(Struct, kw_only=True):
    """Who asked, and what for."""

    kind: str = "run"  # Its name in the catalogue.
    command: list[str] = []  # Repeats the study. Empty if no command can.
    cannot_repeat: str | None = None  # Why none can.
    notes: list[str] = []  # On options that had no effect.
    ortperf_version: str = ""
    started_at: str = ""  # In ISO 8601.
    spans_targets: bool = False  # Cases that would have taken turns are on different machines.
    interrupted: bool = False
    unfinished: bool = False  # It was saved while it was still running.
    save_error: str | None = None  # Why it could not be saved as it went.
    errors: list[str] = []  # What failed besides its Cases, such as a full disk.
    untried: list[str] = []  # What a search had no time for.
    named_models: list[str] = []  # No output may replace these, or what belongs to them,
    named_data: list[str] = []  # or these files, or the data in these folders.
    pairs: list[tuple[int, int]] = []  # The comparisons to make: a base and a Case.
    goal: Goal = "latency"
    objective: Objective | None = None
    fail_above: float | None = None
    min_cosine: float | None = None
    search: SearchRecord = field(default_factory=SearchRecord)  # These four are of an optimisation.
    allow: list[str] = []
    written: str | None = None  # The file that the winner was saved as.
    written_beside: list[str] = []  # The names of the files that were saved with it.
    recording: Recording | None = None
    provider_is_default: bool = False  # The user did not choose the CPU.
    precision_is_default: bool = False  # The user did not ask for a precision.
    check_outputs: bool = False  # Whether outputs that differ from their base's are a failure.


class Plan(Struct, kw_only=True):
    """Groups of Cases, and when to stop measuring them."""

    cases: list[Case]
    groups: list[list[int]]  # Indexes into `cases`. The Cases of a group share a machine and are interleaved.
    stopping: Stopping = field(default_factory=Stopping)  # Its times are for each group.
    time_shares: list[float] = []  # If given, each group has only this share of `stopping.max_time`.
    seed: int = 0
    study: Study = field(default_factory=Study)

    def index_of(self, role: Role) -> int | None:
        """The first Case with that role."""
        return next((index for index, case in enumerate(self.cases) if case.role == role), None)

    def with_role(self, role: Role) -> list[int]:
        return [index for index, case in enumerate(self.cases) if case.role == role]

    def main_cases(self) -> list[int]:
        return [index for index, case in enumerate(self.cases) if case.is_main]

    def helpers_of(self, case: int, role: Role) -> list[int]:
        return [index for index, helper in enumerate(self.cases) if helper.helps == case and helper.role == role]

    def take_turns(self, first: int, second: int) -> bool:
        return any(first in group and second in group for group in self.groups)

    def share_outputs(self, first: int, second: int) -> bool:
        """Whether one pass saw the outputs of both."""
        are_apart = self.cases[first].session.target != self.cases[second].session.target
        return self.take_turns(first, second) or (self.study.spans_targets and are_apart)

    def has_own_outputs(self, case: int) -> bool:
        """Whether its outputs are worth a look. Those of a quick trial are only if there are expected ones."""
        is_compared = any(case in pair for pair in self.study.pairs)
        return self.cases[case].is_main or is_compared or bool(self.cases[case].workload.expected_file)

    def objective_of(self, case: Case) -> Objective | None:
        return self.study.objective if case.is_main and case.role != BACK_TO_BACK else None

    def limit_of(self, case: int) -> float | None:
        """How much slower than its base a Case may be."""
        own = self.cases[case].fail_above
        return self.study.fail_above if own is None else own

    def is_held_to_base(self, case: int) -> bool:
        """Whether outputs that differ from its base's are a failure."""
        return self.cases[case].check_outputs or self.study.check_outputs

    def min_cosine_of(self, case: int) -> float | None:
        return self.cases[case].min_cosine or self.study.min_cosine

    def limits_outputs(self, case: int) -> bool:
        """Whether the user set a limit on how far a Case's outputs may be from its base's."""
        return self.is_held_to_base(case) or self.min_cosine_of(case) is not None

    def has_gate(self, case: int) -> bool:
        """Whether any limit holds the Case."""
        has_own_limit = bool(self.cases[case].budgets) or self.cases[case].max_loss is not None
        return has_own_limit or self.limit_of(case) is not None or self.limits_outputs(case)

    def requires_check(self, case: int) -> bool:
        """Whether the outcome depends on a Case's outputs."""
        return self.limits_outputs(case) or bool(self.cases[case].workload.expected_file)

    def source_files(self) -> set[str]:
        return {file for case in self.cases for file in case.source_files()}
