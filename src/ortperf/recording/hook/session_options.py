"""Reads what a session was created with. The binding has no way to list some of it, so that is noted as it is set."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import weakref
from typing import Any

_NOTED_METHODS = (
    "add_session_config_entry",
    "register_custom_ops_library",
    "add_free_dimension_override_by_name",
    "add_free_dimension_override_by_denotation",
    "add_initializer",
    "add_external_initializers",
)

_calls_by_options: weakref.WeakKeyDictionary[Any, dict[str, dict[str, str]]] = weakref.WeakKeyDictionary()


def _noting(name: str, method: Any) -> Any:
    @functools.wraps(method)
    def noted(options: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(options, *arguments, **keywords)
        with contextlib.suppress(Exception):
            key, value = (*arguments, *keywords.values(), "")[:2]
            key = os.path.abspath(key) if name == "register_custom_ops_library" else str(key)
            _calls_by_options.setdefault(options, {}).setdefault(name, {})[key] = (
                value if isinstance(value, str) else ""
            )
        return result

    return noted


def watch_options(options_class: Any) -> None:
    for name in _NOTED_METHODS:
        if hasattr(options_class, name):
            setattr(options_class, name, _noting(name, getattr(options_class, name)))


def _given_provider_options(providers: Any, provider_options: Any) -> dict[str, dict[str, str]]:
    """The session itself would add every default."""
    given = {}
    for place, provider in enumerate(providers or ()):
        name, options = (provider, {}) if isinstance(provider, str) else provider
        options = provider_options[place] if provider_options else options
        given[name] = {str(key): str(value) for key, value in options.items()}
    return given


def describe(session: Any, given_options: Any, providers: Any, provider_options: Any) -> dict[str, Any]:
    options = session.get_session_options()
    given = _given_provider_options(providers, provider_options)
    runtime = sys.modules["onnxruntime"]
    return {
        "runtime_version": runtime.__version__,
        "runtime_folder": os.path.dirname(runtime.__file__ or ""),
        "providers": {name: given.get(name, {}) for name in session.get_providers()},
        "threads": options.intra_op_num_threads,
        "inter_threads": options.inter_op_num_threads,
        "execution_mode": options.execution_mode.name,
        "opt_level": options.graph_optimization_level.name,
        "has_arena": options.enable_cpu_mem_arena,
        "has_memory_pattern": options.enable_mem_pattern,
        "calls": _calls_by_options.get(given_options, {}) if given_options is not None else {},
    }
