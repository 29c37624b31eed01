"""What a model wants of the data that is prepared for it, and what a reader gives back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from ortperf.errors import InputError
from ortperf.inputs.files.arrays import SmallFiles
from ortperf.inputs.files.labels import Labels
from ortperf.inputs.files.sampling import pages_of
from ortperf.inputs.files.test_data import DataSet
from ortperf.inputs.generated.data_set import Choice, Generator
from ortperf.inputs.generated.size_search import find_sizes
from ortperf.inputs.generated.size_sources import Sources, size_sources
from ortperf.model.load import Model
from ortperf.runtime.ports import Port
from ortperf.schema.options import InputOptions, SequenceOptions
from ortperf.units import shape_text

_INPUTS_LISTED = 4


@dataclass
class Items:
    """Each is one sentence, picture, recording or row, in the shape of a batch of 1."""

    sets: list[DataSet]
    notes: list[str]
    batch_axes: dict[str, int] = field(default_factory=dict)  # Empty for a model that takes no batch.
    fillers: dict[str, int] = field(default_factory=dict)  # What pads an input, where that is not 0.
    resized_keys: list[str] = field(default_factory=list)  # The dimensions whose size the data was made to fit.
    dims: dict[str, int] = field(default_factory=dict)  # What the data implies for the inputs that it leaves out.
    is_prepared: bool = False  # They were not arrays to begin with.
    share: float = 1.0  # Of all that the user's files hold.
    count: int = 0  # All the items, if they are numbered.


class Target:
    """A model with the sizes that it would get if all its inputs were generated. They are worked out on first use."""

    def __init__(
        self,
        model: Model,
        options: InputOptions,
        sequence: SequenceOptions,
        labels: Labels | None = None,
        small_files: SmallFiles | None = None,
    ) -> None:
        self.labels = labels or Labels()
        self.small_files = {} if small_files is None else small_files
        self.model = model
        self.options = options
        self.sequence = sequence

    def with_default_dims(self, dims: dict[str, int]) -> "Target":
        return Target(self.model, replace(self.options, dims=dims | self.options.dims), self.sequence, self.labels)

    @cached_property
    def _solved(self) -> tuple[Generator, Choice]:
        generator = Generator(self.model, self.options, {}, self.sequence.state)
        return generator, find_sizes(generator)

    @property
    def generator(self) -> Generator:
        return self._solved[0]

    @property
    def choice(self) -> Choice:
        return self._solved[1]

    @cached_property
    def sources(self) -> Sources:
        return size_sources(self.generator, self.choice)

    @cached_property
    def ports(self) -> list[Port]:
        """The inputs that data can be for: those that hold no state, and that the user gave no --value."""
        taken = {pair.input for pair in self.generator.state} | set(self.options.values)
        return [port for port in self.model.inputs if port.name not in taken]

    def shape(self, port: Port) -> list[int]:
        return list(self.choice.shapes[port.name])

    def key(self, port: Port, axis: int) -> str | None:
        """The free dimension at an axis. None if its size is fixed."""
        size = self.generator.dimensions.axes[port.name][axis]
        return size if isinstance(size, str) else None

    def is_open(self, port: Port, axis: int) -> bool:
        """Whether the data may decide an axis's size, since nothing else does."""
        key = self.key(port, axis)
        if key is None:
            return False
        symbols = self.generator.dimensions.formulas.get(key, [key])
        return all(self.sources.by_dimension[symbol] == "guess" for symbol in symbols)

    def batch_axis(self, port: Port) -> int:
        """For an input that is known to have a batch. A fixed one is taken to come first."""
        return self.generator.dimensions.batch_axis(port.name) or 0

    def filler(self, name: str) -> int:
        """What pads an input. In a mask, that is the value that hides."""
        recipe = self.choice.recipes[name]
        return 1 - int(recipe.items[0]) if recipe.is_mask else 0

    def refusal(self, what: str, wanted: str) -> InputError:
        """The error for data of a kind that no input takes."""
        ports = [f"{port.name} {port.type}{shape_text(port.shape)}" for port in self.model.inputs[:_INPUTS_LISTED]]
        return InputError(
            f"--inputs holds {what}, and no input of {self.model.file.source} takes {wanted}. It has "
            f"{'; '.join(ports) or 'none'}. Prepare the data yourself, and save it as .npz."
        )


def by_pages_of_files(
    paths: list[Path], read: Callable[[list[Path]], Iterator[Items]], seed: int, least: int
) -> Iterator[Items]:
    """`read` gives the pages of some of the files."""
    for files in pages_of(lambda: paths, "file", seed, least):
        for items in read(files.items):
            items.notes[:0] = files.notes
            items.share *= files.share
            items.count = items.count if files.share == 1 else 0
            yield items
