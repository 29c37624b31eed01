"""A session as the hook describes it, and the options of ortperf that make the same one."""

import filecmp
from typing import Any

from msgspec import Struct

from ortperf.errors import RuntimeFailure
from ortperf.runtime.libraries import find_library, installed_library
from ortperf.runtime.providers import short_name

_OPT_LEVELS = {
    "ORT_DISABLE_ALL": "none",
    "ORT_ENABLE_BASIC": "basic",
    "ORT_ENABLE_EXTENDED": "extended",
    "ORT_ENABLE_LAYOUT": "layout",
}
_IDLE_PROVIDERS = ("azure",)  # It is listed first in every build, and takes no ordinary node.
_CONFIG_CALL = "add_session_config_entry"
_CUSTOM_OPS_CALL = "register_custom_ops_library"


class SessionDescription(Struct, kw_only=True):
    path: str
    swapped_for: str | None
    runtime_version: str
    runtime_folder: str
    providers: dict[str, dict[str, str]]  # In their order, with the options that the program gave.
    threads: int
    inter_threads: int
    execution_mode: str
    opt_level: str
    has_arena: bool
    has_memory_pattern: bool
    calls: dict[str, dict[str, str]]  # By a method of SessionOptions: the first two arguments of each call.

    @property
    def used_providers(self) -> dict[str, dict[str, str]]:
        named = {short_name(name): options for name, options in self.providers.items()}
        return {name: options for name, options in named.items() if name not in _IDLE_PROVIDERS} or {"cpu": {}}


def _other_runtime(session: SessionDescription) -> str | None:
    """The program's library, unless ortperf's own is a copy of it."""
    try:
        library, own = find_library(session.runtime_folder), installed_library()
    except RuntimeFailure:
        return None
    return None if own and filecmp.cmp(library, own) else library


def keywords_of(session: SessionDescription) -> dict[str, Any]:
    """Those that are not ortperf's defaults. The threads are always given, since the two defaults differ."""
    provider, provider_options = next(iter(session.used_providers.items()))
    is_parallel = session.execution_mode == "ORT_PARALLEL"
    keywords = {
        "provider": provider != "cpu" and provider,
        "provider_options": provider != "cpu" and provider_options,
        "parallel": is_parallel,
        "inter_threads": is_parallel and session.inter_threads,
        "opt_level": _OPT_LEVELS.get(session.opt_level),
        "no_arena": not session.has_arena,
        "no_memory_pattern": not session.has_memory_pattern and not is_parallel,
        "config": session.calls.get(_CONFIG_CALL),
        "custom_ops": list(session.calls.get(_CUSTOM_OPS_CALL, ())),
        "runtime": _other_runtime(session),
    }
    return {"threads": max(0, session.threads)} | {name: value for name, value in keywords.items() if value}


def settings_left_out(session: SessionDescription) -> list[str]:
    """What the program did that no option repeats."""
    methods = [f"{name}()" for name in session.calls if name not in (_CONFIG_CALL, _CUSTOM_OPS_CALL)]
    return [*methods, *(f"the provider {name}" for name in list(session.used_providers)[1:] if name != "cpu")]
