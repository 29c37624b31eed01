"""Searches a quantiser's settings for the fastest model within the limits. It is bounded by its steps.

It knows no files and no clock: one function judges a chain, and another ranks its layers.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from itertools import accumulate
from typing import NamedTuple

from ortperf.remedies.catalog import Chain, Step, in_order
from ortperf.studies.optimize.choices import EMBEDDING, MIXED, SMOOTH

MOST_STEPS = 16
MARGIN = 0.7  # The share of a limit that the search may use. The rest is for data that it has not seen.

_MOST_PROPOSALS = 3
_FIRST_ALPHAS = (0.5, 0.7)
_ALPHA_STEP = 0.1
_ALPHA_RANGE = (0.3, 0.9)
_LAYER_COUNT_GROWTH = 1.4
_MOST_FLOAT_TIME = 0.75  # With more of the layers' time left in float, quantising gains too little.
_SAFER_ERROR = 0.5  # A later proposal has this share of the last one's squared error, as the ranking predicts it.


class Standing(NamedTuple):
    used: float  # The share of the tightest limit.
    error: float  # The RMS error, which is steadier than a loss.

    @property
    def holds(self) -> bool:
        return self.used <= MARGIN


class Layer(NamedTuple):
    name: str
    error: float  # Its share of the squared error that reaches the outputs.
    seconds: float  # In float. What quantising saves goes with this.


class Stop(Exception):
    """Its message says why, as the end of a sentence."""


def _layer_counts(layers: list[Layer], all_layers_s: float) -> list[int]:
    """Few enough to bisect in a few steps."""
    times_s = accumulate(layer.seconds for layer in layers)
    most = sum(time_s <= _MOST_FLOAT_TIME * all_layers_s for time_s in times_s)
    ladder = {round(_LAYER_COUNT_GROWTH**power) for power in range(most)}
    return sorted(count for count in {*ladder, most} if 0 < count <= most)


class Search:
    """`plain` ends in the quantiser, with its usual settings. `judge` and `rank` may raise Stop."""

    def __init__(
        self,
        plain: Chain,
        refinements: Collection[str],
        judge: Callable[[Chain], Standing],
        rank: Callable[[Chain], list[Layer]],
    ) -> None:
        self.quantiser = plain[-1].name
        self.stop_reason = ""
        self.standings: dict[Chain, Standing] = {}
        self._plain = plain
        self._refinements = refinements
        self._judge = judge
        self._rank = rank
        self._landmarks: list[Chain] = []
        self._proposals = self._all_proposals()
        self._proposed = 0
        self._aim = MARGIN

    def _standing(self, chain: Chain) -> Standing:
        if chain not in self.standings:
            if len(self.standings) >= MOST_STEPS:
                raise Stop(f"it had used its {MOST_STEPS} steps")
            self.standings[chain] = self._judge(chain)
        return self.standings[chain]

    def _meets_aim(self, chain: Chain) -> bool:
        return self._standing(chain).used <= self._aim

    def _smoothed(self, alpha: float) -> Chain:
        return in_order(self._plain, (Step(SMOOTH, alpha=alpha),))

    def _best_smoothing(self) -> Chain:
        """Climbs until both neighbours are worse."""
        errors = {alpha: self._standing(self._smoothed(alpha)).error for alpha in _FIRST_ALPHAS}
        while math.isfinite(errors[best := min(errors, key=errors.__getitem__)]):
            neighbours = {round(best + step, 1) for step in (-_ALPHA_STEP, _ALPHA_STEP)} - set(errors)
            untried = sorted(alpha for alpha in neighbours if _ALPHA_RANGE[0] <= alpha <= _ALPHA_RANGE[1])
            if not untried:
                break
            errors |= {alpha: self._standing(self._smoothed(alpha)).error for alpha in untried}
        return self._smoothed(best)

    def _with_float_layers(self, chain: Chain) -> Iterator[Chain]:
        """The layers that add the most error for their time go back to float first."""
        layers = sorted(self._rank(chain), key=lambda layer: -layer.error / layer.seconds)
        counts = _layer_counts([one for one in layers if one.error], sum(layer.seconds for layer in layers))

        def mixed(count: int) -> Chain:
            return (*chain[:-1], Step(MIXED[self.quantiser], float_layers=tuple(one.name for one in layers[:count])))

        def error_left(count: int) -> float:
            return sum(layer.error for layer in layers[count:])

        while counts:
            place = bisect_left(counts, True, key=lambda count: self._meets_aim(mixed(count)))
            found = counts[min(place, len(counts) - 1)]
            tried = [mixed(count) for count in counts[:place] if mixed(count) in self.standings]
            self._landmarks += [one for one in tried if self.standings[one].used <= 1][:1]  # It has no margin.
            if place == len(counts):
                self._landmarks.append(mixed(found))
                break
            yield mixed(found)
            counts = [count for count in counts[place + 1 :] if error_left(count) <= _SAFER_ERROR * error_left(found)]
        raise Stop("leaving more layers in float would gain no speed")

    def _all_proposals(self) -> Iterator[Chain]:
        best = self._plain
        if self._meets_aim(best):
            yield best
        if SMOOTH in self._refinements and self.quantiser == "int8-dynamic":
            smoothed = self._best_smoothing()
            if self._standing(smoothed).error < self._standing(best).error:
                best = smoothed
                if self._meets_aim(best):
                    yield best
                else:
                    self._landmarks.append(best)
        if MIXED[self.quantiser] not in self._refinements:
            raise Stop("the remedies that were named allow no other setting")
        yield from self._with_float_layers(best)

    def _with_small_tables(self, chain: Chain) -> Chain:
        """It gains no speed, so it must cost nothing that counts."""
        if EMBEDDING not in self._refinements or len(self.standings) >= MOST_STEPS:
            return chain
        smaller = (*chain, Step(EMBEDDING))
        return smaller if self._meets_aim(smaller) else chain

    def next_candidates(self) -> list[Chain]:
        """One that holds the limits with a margin, and the faster ones on the way to it. Each call gives a safer one.

        If none holds, the last is the nearest that was found.
        """
        if self._proposed == _MOST_PROPOSALS:
            self.stop_reason = f"{_MOST_PROPOSALS} settings held the limit, and then missed it when they were confirmed"
            return []
        self._proposed += 1
        proposals = []
        try:
            if proposal := next(self._proposals, None):
                proposals = [proposal]  # It stands, even if the next step is stopped.
                proposals = [self._with_small_tables(proposal)]
                self.stop_reason = "a setting held the limit, with a margin"
                # If this one misses the limit on unseen data, so would another that does no better here.
                self._aim = MARGIN * self.standings[proposal].used
        except Stop as stop:
            self.stop_reason = str(stop)
            if self.standings and not proposals:
                self._landmarks.append(min(self.standings, key=self.standings.__getitem__))
        landmarks, self._landmarks = self._landmarks, []
        return [*landmarks, *proposals]
