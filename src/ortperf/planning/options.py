"""All the options of one call."""

import os
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, field

from ortperf.schema.declaration import Declared, declared
from ortperf.schema.options import (
    GROUPS,
    Compilation,
    InputOptions,
    QualityOptions,
    RecordOptions,
    SequenceOptions,
    SessionOptions,
    Stopping,
    StudyOptions,
    Tolerance,
    Traffic,
)

_OUTPUT_FIELDS = ("save", "trace", "output", "keep", "compile_to")


class Options(Struct, kw_only=True):
    """All of a user's options, by group."""

    sequence: SequenceOptions = field(default_factory=SequenceOptions)
    inputs: InputOptions = field(default_factory=InputOptions)
    session: SessionOptions = field(default_factory=SessionOptions)
    compilation: Compilation = field(default_factory=Compilation)
    traffic: Traffic = field(default_factory=Traffic)
    stopping: Stopping = field(default_factory=Stopping)
    tolerance: Tolerance = field(default_factory=Tolerance)
    quality: QualityOptions = field(default_factory=QualityOptions)
    recording: RecordOptions = field(default_factory=RecordOptions)
    study: StudyOptions = field(default_factory=StudyOptions)
    arrays: Sequence[object] | Mapping[str, object] | None = None  # Inputs that were given in memory.
    given: frozenset[str] = frozenset()  # The fields that the user set.
    notes: list[str] = []  # On the options that were given and ignored.

    @property
    def judges_quality(self) -> bool:
        """Whether the user asked about the answers."""
        has_option = any(option.field in self.given for option in declared(QualityOptions))
        has_budget = any(budget.metric.holder == "quality" for budget in self.study.budgets)
        return self.quality.is_the_answer or has_option or has_budget

    def given_values(self) -> Iterator[tuple[Declared, object]]:
        """The options that the user set, in the order of their declarations."""
        for name, (group, _) in GROUPS.items():
            for option in declared(group):
                if option.field in self.given:
                    yield option, getattr(getattr(self, name), option.field)

    def named_paths(self) -> tuple[list[str], list[str]]:
        """The further models that the options name, and the other files and folders. Outputs are not among them."""
        words = [
            word
            for option, value in self.given_values()
            if option.field not in _OUTPUT_FIELDS
            and option.field != "vary"
            and not (option.field == "labels" and isinstance(value, list))
            for _, word in option.entries(value)
        ]
        words += [str(value) for values in self.study.vary.values() for value in values]
        return self.study.then, [word for word in words if word not in self.study.then and os.path.exists(word)]
