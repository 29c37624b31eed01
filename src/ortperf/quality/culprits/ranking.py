"""Ranks nodes by the error that they add and that reaches the outputs.

The base computes each segment from the case's own values, so what differs was added there and not earlier. That
difference is then added to the same tensor of the base, alone, to see what it does to the outputs.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ortperf.model.proto import pb
from ortperf.quality.causes.evidence import Diagnosis
from ortperf.quality.causes.suspicions import suspicions
from ortperf.quality.graphs.error import NOISE, difference, gap_between, output_error, relative_size
from ortperf.quality.graphs.matching import Segment, dequantisers, match
from ortperf.quality.graphs.network import Unsearchable, described, name_of, subgraphs
from ortperf.quality.graphs.probes import SLICE_BYTES, cut_apart, in_slices, showing, tagged, with_added_errors
from ortperf.quality.graphs.subject import Subject, Values
from ortperf.runtime.arrays import Array, size_bytes
from ortperf.units import percent

_MOST_TRIALS = 600  # Runs of the base, in all.
_LEAST_SLICE_TRIALS = 16
_MOST_SEGMENT_LAYERS = 4  # A fused attention has this many. More do not point at a node.
_DISTORTION = 10  # Looking inside may change the gap by this factor.
_SMALL_GAP = 0.01
_NOTABLE_SHARE = 0.1
# A cause must make this error in the outputs by itself, and this part of the whole gap.
_LEAST_EFFECT = 0.04
_LEAST_PART_OF_GAP = 0.3


class Ranking(NamedTuple):
    shares: list[tuple[pb.NodeProto, float]]  # The worst first.
    diagnoses: list[Diagnosis]
    notes: list[str]


class _Trial(NamedTuple):
    """One error to add to the base."""

    data_set: int
    tensor: str
    error: Array
    size: float  # Relative to the tensor.
    diagnosis: Diagnosis | None = None  # None for a segment's whole error.


class _Search:
    def __init__(self, base: Subject, case: Subject, answers: Sequence[Values], case_answers: Sequence[Values]) -> None:
        self._base = base
        self._case = case
        self.segments = {segment.tensor: segment for segment in match(base, case, len(answers))}
        fitting = [sets for sets in range(1, len(answers) + 1) if sum(self._sizes(sets).values()) <= SLICE_BYTES]
        self._sets = max(fitting, default=1)
        self._answers = answers[: self._sets]
        self.gap = gap_between(case_answers[: self._sets], self._answers)
        self.slices = list(in_slices(self._sizes(self._sets)))
        # The mean square, over the data sets, of what each does to the outputs.
        self.powers: dict[str, float] = defaultdict(float)
        self.suspected: dict[tuple[str, str, str], list[tuple[float, Diagnosis]]] = defaultdict(list)

    def _sizes(self, sets: int) -> dict[str, int]:
        return {name: segment.layout.size_bytes(sets) for name, segment in self.segments.items()}

    def _case_values(self, names: Sequence[str]) -> list[Values]:
        """The case's values of the base's tensors."""
        network = self._case.network
        twins = {name: self.segments[name].twin for name in names}
        outputs = [*network.outputs, *(twin.tensor for twin in twins.values())]
        model = showing(network, outputs, dequantisers(list(twins.values())))
        sets = list(self._case.run(model, self._case.feeds[: self._sets]))
        gap = gap_between([{name: values[name] for name in network.outputs} for values in sets], self._answers)
        if gap * _DISTORTION < min(self.gap, 1) or gap > max(self.gap * _DISTORTION, _SMALL_GAP):
            raise Unsearchable("the answers change when the tensors inside are read, which turns fusions off")
        dtypes = {name: self.segments[name].layout.dtype for name in names}
        return [
            {name: values[twin.tensor].astype(dtypes[name], copy=False) for name, twin in twins.items()}
            for values in sets
        ]

    def _trials(self, names: Sequence[str]) -> Iterator[_Trial]:
        base, case = self._base.network, self._case.network
        model, cuts = cut_apart(base, names, {name: one.layout.dtype for name, one in self.segments.items()})
        case_values = self._case_values(list(dict.fromkeys([*cuts, *names])))
        feeds = [feed | values for feed, values in zip(self._base.feeds, case_values, strict=False)]
        for data_set, references in enumerate(self._base.run(model, feeds)):
            given = feeds[data_set]
            for name in names:
                reference = references[tagged("own", name)]
                if reference.shape != given[name].shape:
                    continue
                error = difference(given[name], reference)
                size = _largest_relative_size(error, reference)
                if size > NOISE:
                    yield _Trial(data_set, name, error, size)
                    for found in suspicions(base, case, self.segments[name], given, reference, error):
                        own_error = found.error.astype(given[found.tensor].dtype)
                        yield _Trial(data_set, found.tensor, own_error, size, found.diagnosis)

    def _effects(self, trials: Sequence[_Trial]) -> Iterator[float]:
        places = {trial.tensor: trial.error.dtype for trial in trials}
        model = with_added_errors(self._base.network, places)
        zeros = {tagged("error", name): np.zeros((), dtype) for name, dtype in places.items()}
        plain = [
            {tagged("own", name) if name in places else name: value for name, value in feed.items()} | zeros
            for feed in self._base.feeds[: self._sets]
        ]
        feed_bytes = max(sum(map(size_bytes, feed.values())) for feed in plain)
        per_process = max(1, 2 * SLICE_BYTES // max(1, feed_bytes))
        for start in range(0, len(trials), per_process):
            chosen = trials[start : start + per_process]
            feeds = [plain[trial.data_set] | {tagged("error", trial.tensor): trial.error} for trial in chosen]
            outputs = self._base.run(model, [*plain, *feeds])
            references = [next(outputs) for _ in plain]
            for trial, values in zip(chosen, outputs, strict=True):
                yield output_error(values, references[trial.data_set])

    def search(self, names: Sequence[str]) -> int:
        """Returns how many of the slice's smallest errors were not followed to the outputs."""
        trials = sorted(self._trials(names), key=lambda trial: -trial.size)
        followed = trials[: max(_LEAST_SLICE_TRIALS, _MOST_TRIALS // len(self.slices))]
        for trial, effect in zip(followed, self._effects(followed) if followed else (), strict=True):
            power = effect**2 / self._sets
            if trial.diagnosis is None:
                self.powers[trial.tensor] += power
            else:
                key = trial.diagnosis.cure, name_of(trial.diagnosis.node), trial.tensor
                self.suspected[key].append((power, trial.diagnosis))
        return len(trials) - len(followed)

    def confirmed(self) -> list[Diagnosis]:
        """The strongest first, each with the words of its worst data set."""
        least = max(_LEAST_EFFECT, _LEAST_PART_OF_GAP * min(self.gap, 1))
        effects = [
            (math.sqrt(sum(power for power, _ in found)), max(found, key=lambda pair: pair[0])[1])
            for found in self.suspected.values()
        ]
        return [diagnosis for effect, diagnosis in sorted(effects, key=lambda pair: -pair[0]) if effect >= least]


def _largest_relative_size(error: Array, reference: Array) -> float:
    """Against the whole tensor, or against its smaller values, whose error a mask's huge values would hide."""
    sizes = np.abs(reference)
    is_small = sizes < sizes.max(initial=0) / 2
    small_size = relative_size(error[is_small], reference[is_small]) if reference[is_small].any() else 0.0
    return max(relative_size(error, reference), small_size)


def _is_too_wide(segment: Segment, all_layers: int) -> bool:
    return len(segment.layers) > _MOST_SEGMENT_LAYERS or len(segment.layers) == all_layers > 1


def _shares(search: _Search, base: Subject) -> tuple[list[tuple[pb.NodeProto, float]], list[str]]:
    total = sum(search.powers.values())
    if math.sqrt(total) * _DISTORTION < min(search.gap, 1):
        raise Unsearchable("the tensors that the models share by name do not account for the difference")
    all_layers = sum(bool(base.network.weight_of(node)) for node in base.network.nodes)
    nodes: dict[str, pb.NodeProto] = {}
    shares: dict[str, float] = defaultdict(float)
    notes = []
    for tensor, power in search.powers.items():
        segment, share = search.segments[tensor], power / total
        node = segment.main_node
        if _is_too_wide(segment, all_layers):
            if share >= _NOTABLE_SHARE:
                notes.append(
                    f"{percent(share)} of the error arises in the {len(segment.layers)} layers before '{tensor}'. "
                    "The models name no tensor alike between those, so no node can be named."
                )
            continue
        nodes[name_of(node)] = node
        shares[name_of(node)] += share
        if share >= _NOTABLE_SHARE and subgraphs(node):
            notes.append(f"The nodes inside {described(node)} were not searched one by one.")
    return [(nodes[name], shares[name]) for name in sorted(shares, key=lambda name: -shares[name])], notes


def rank(
    base: Subject,
    case: Subject,
    answers: Sequence[Values],
    case_answers: Sequence[Values],
    working: Callable[[str], None],
) -> Ranking:
    """The answers are each side's to its first data sets."""
    search = _Search(base, case, answers, case_answers)
    if not search.segments:
        raise Unsearchable("the models have no float tensor in common")
    skipped = 0
    for number, names in enumerate(search.slices, 1):
        working(f"Following the errors of {case.label}: part {number} of {len(search.slices)}")
        skipped += search.search(names)
    shares, notes = _shares(search, base)
    if skipped:
        notes.append(f"The {skipped:,} smallest errors inside {case.label} were not followed to the outputs.")
    return Ranking(shares, search.confirmed(), notes)
