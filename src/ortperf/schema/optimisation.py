"""How the candidates of an optimisation were made and chosen."""

from typing import Any

from msgspec import Struct


class Recipe(Struct, kw_only=True):
    """How a candidate was made from the original."""

    remedies: list[str]
    settings: dict[str, dict[str, Any]] = {}  # By remedy, what the search chose for it.
    lossy: bool = False
    lowers_precision: bool = False  # Its error then depends on the data, so only real data can show it.
    restrictions: dict[str, str] = {}  # For each remedy that needs --allow, why.
    changes_outputs: bool = False  # Their kind or shape.
    program: str = ""  # The Python that makes it again.


class DataSplit(Struct, kw_only=True):
    """How many of the user's data sets serve each purpose."""

    calibrating: int
    choosing: int
    confirming: int


class Trial(Struct, kw_only=True):
    """One step of a search, judged on the data for choosing. It is not timed."""

    label: str
    loss: float | None = None
    cosine: float | None = None
    holds: bool = False  # It is within the limits, with a margin.
    error: str | None = None


class SearchRecord(Struct, kw_only=True):
    split: DataSplit | None = None
    data_shortage: str | None = None  # Why the data cannot show what a lower precision loses, and what to give.
    trials: list[Trial] = []
    stop_reasons: dict[str, str] = {}  # By the quantiser whose settings were searched.
    not_applicable: list[str] = []  # The remedies that found nothing to change.
