"""Where a size comes from, and what is said of those that were guessed."""

import shlex
from typing import Literal

from msgspec import Struct

from ortperf.units import families, in_words

SizeSource = Literal["user", "graph", "configuration", "guess"]


class OtherGuess(Struct, kw_only=True):
    """Twice or half of some guessed sizes. Timing the model on them shows how much the guess matters."""

    dims: dict[str, int]
    is_doubled: bool
    are_sides: bool = False  # They are an image's height and width.
    time_ratio: float | None = None  # None if they were not timed.


def _cost_sentence(other: OtherGuess) -> str:
    names = "height and width" if other.are_sides else in_words(list(families(other.dims)))
    amount = "Twice" if other.is_doubled else "Half"
    digits = 1 if (other.time_ratio or 0) >= 1 else 2
    return f"{amount} the {names} takes {other.time_ratio:.{digits}f} times as long."


def guess_message(guessed: dict[str, int], other_guess: OtherGuess | None) -> str:
    """Names each guessed dimension, and the option that sets it."""
    groups = families(guessed)
    sizes = [f"{pattern}={guessed[members[0]]}" for pattern, members in groups.items()]
    flags = [f"--dim {shlex.quote(f'{members[0]}=N')}" for members in groups.values()]
    is_one = len(groups) == 1
    sentences = [f"{in_words(sizes)} {'is a guess' if is_one else 'are guesses'}."]
    if other_guess and other_guess.time_ratio:
        sentences.append(_cost_sentence(other_guess))
    sentences.append(f"Set {'it' if is_one else 'them'} with {' '.join(flags)}.")
    return " ".join(sentences)
