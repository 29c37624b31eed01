"""What both a Plan and a Summary say of a Case's inputs and settings."""

from msgspec import Struct

Setting = bool | int | float | str


class InputInfo(Struct, kw_only=True):
    dtype: str
    shape: list[int]
    values: str = ""
    reason: str = ""
    is_given: bool | None = None  # Whether the values are from the user's data.
