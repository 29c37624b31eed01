"""One side of a comparison: a model, its data, and the way to run the models that are derived from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from ortperf.model.proto import pb
from ortperf.quality.graphs.network import Network
from ortperf.schema.options import SessionOptions

Values: TypeAlias = dict[str, Any]  # By the name of the tensor.
Run: TypeAlias = Callable[[pb.ModelProto, Sequence[Values], SessionOptions], Iterator[Values]]


@dataclass
class Subject:
    label: str
    outline: Network  # Without the large weights.
    read_network: Callable[[], Network]
    session: SessionOptions
    feeds: list[Values]  # The data sets with the worst answers come first.
    batch: int | None  # The examples in a feed, where a free dimension is known to count them.
    runner: Run

    @cached_property
    def network(self) -> Network:
        return self.read_network()

    def run(
        self, model: pb.ModelProto, feeds: Sequence[Values], session: SessionOptions | None = None
    ) -> Iterator[Values]:
        """The outputs for each feed. Values that the model does not take are left out."""
        names = {value.name for value in model.graph.input}
        taken = [{name: value for name, value in feed.items() if name in names} for feed in feeds]
        return self.runner(model, taken, session or self.session)

    def answers(self, feeds: Sequence[Values], session: SessionOptions | None = None) -> list[Values]:
        return list(self.run(self.network.proto, feeds, session))


def paired_names(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Their name for each of our inputs or outputs. Those that were only renamed go by position."""
    if len(ours) == len(theirs) and not set(ours) & set(theirs):
        return dict(zip(ours, theirs, strict=True))
    return {name: name for name in ours if name in theirs}
