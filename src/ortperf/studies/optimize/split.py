"""Splits the user's data three ways: to calibrate, to choose, and to confirm what was chosen."""

import math
import random
from typing import NamedTuple

from ortperf.schema.optimisation import DataSplit
from ortperf.schema.plan import Workload
from ortperf.schema.quality import MOST_EXAMPLES
from ortperf.units import given_percent, plural

_CALIBRATING_SHARE = 0.2
_CHOOSING_SHARE = 0.35
_CONFIRMING_SHARE = 1 - _CALIBRATING_SHARE - _CHOOSING_SHARE
_MOST_CALIBRATING = 64
_MOST_CHOOSING = 300
_LEAST_SETS = 3
_LEAST_EXAMPLES_FOR_LOSS = 16
_RULE_OF_THREE = 3  # If none of n examples changes, fewer than 3 in n do, with 95% confidence.


class Split(NamedTuple):
    """Indexes into the Workload's data sets. Those that it is only a sample of are all for confirming."""

    calibrating: list[int]
    choosing: list[int]
    unused: list[int]
    confirming_count: int

    @property
    def counts(self) -> DataSplit:
        return DataSplit(
            calibrating=len(self.calibrating), choosing=len(self.choosing), confirming=self.confirming_count
        )


def split_sets(workload: Workload, most_sets: int | None, seed: int) -> Split | None:
    """`most_sets` is for all three parts together."""
    count = min(workload.sets, most_sets or workload.sets)
    if workload.generated or count < _LEAST_SETS:
        return None
    order = random.Random(seed).sample(range(workload.sets), workload.sets)
    calibrating = min(_MOST_CALIBRATING, max(1, int(_CALIBRATING_SHARE * count)))
    seen = calibrating + min(_MOST_CHOOSING, max(1, int(_CHOOSING_SHARE * count)))
    confirming = min(most_sets, workload.all_sets) - seen if most_sets else min(workload.all_sets - seen, MOST_EXAMPLES)
    return Split(sorted(order[:calibrating]), sorted(order[calibrating:seen]), sorted(order[count:]), confirming)


def shortage(workload: Workload, split: Split | None, max_loss: float | None) -> str | None:
    """Why this data cannot show what a lower precision loses, and what to give. None if it can."""
    examples = sum(map(workload.rows_in, range(workload.sets)))
    least = f"at least {_LEAST_SETS} data sets"
    if max_loss is not None:
        least = f"at least {_LEAST_EXAMPLES_FOR_LOSS} examples, in {_LEAST_SETS} data sets or more"
    if max_loss:
        enough = math.ceil(_RULE_OF_THREE / max_loss / _CONFIRMING_SHARE)
        least += f"; about {enough:,} can show that a loss is under {given_percent(max_loss)}"
    if workload.generated:
        return f"Generated inputs do not show what it loses. Give real data with --inputs: {least}."
    if split is None or (max_loss is not None and examples < _LEAST_EXAMPLES_FOR_LOSS):
        given = plural(examples, "example") if split else plural(min(workload.sets, _LEAST_SETS - 1), "data set")
        return f"There is too little data to calibrate, choose and confirm on: {given}. Give {least}."
    return None
