"""The base of everything that a Summary holds."""

from typing import Any

from msgspec import Struct


class Record(Struct, kw_only=True):
    """Its fields read as attributes or, as in the JSON, by key."""

    def __getitem__(self, key: str) -> Any:
        if key not in self.__struct_fields__:
            raise KeyError(key)
        return getattr(self, key)
