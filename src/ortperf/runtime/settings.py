"""What this layer reads of `schema.options.SessionOptions`, where the options are declared and explained.

Only the type checker imports this module. The worker passes a plain namespace, since msgspec is slow to import.
"""

from typing import Protocol


class Settings(Protocol):
    threads: int | None
    inter_threads: int | None
    parallel: bool
    opt_level: str
    no_arena: bool
    no_memory_pattern: bool
    flush_denormals: bool
    no_spin: bool
    config: dict[str, str]
    fixed_dims: dict[str, int]
