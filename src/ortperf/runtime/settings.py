"""What this layer reads of `schema.options.SessionOptions`, where the options are declared and explained.

Only the type checker imports this module. The worker passes a plain namespace, since msgspec is slow to import.
"""

from typing import Protocol


class Settings(Protocol):
    provider: str
    provider_options: dict[str, str]
    more_providers: dict[str, dict[str, str]]
    plugins: dict[str, str]
    devices: list[int]
    device_filter: dict[str, str]
    io_binding: bool
    custom_ops: list[str]
    run_config: dict[str, str]
    fixed_denotations: dict[str, int]
    optimised_path: str | None
    profile_prefix: str | None
    preload: list[str]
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
