"""Wraps the methods of onnxruntime's sessions. No fault here may reach the program."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import os
import threading
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from typing import Any

from .call_log import CallLog
from .input_values import BoundBuffer
from .model_files import file_of, replacement_of
from .session_options import describe, watch_options

SETTINGS_FILE = "settings.json"

# Attributes that are put on a session and on an IO binding.
_DESCRIPTION = "_ortperf_description"
_BOUND_INPUTS = "_ortperf_inputs"


class _Recorder:
    """A process has a log from its first session or call. A forked child begins its own."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        with open(os.path.join(folder, SETTINGS_FILE), encoding="utf-8") as file:
            self.settings = json.load(file)
        self._forget_log()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_log)

    def _forget_log(self) -> None:
        self.open_log: CallLog | None = None
        self._lock = threading.RLock()

    def log(self) -> CallLog:
        with self._lock:
            self.open_log = self.open_log or CallLog(self.folder, self.settings)
            return self.open_log

    def note_fault(self, error: Exception) -> None:
        with contextlib.suppress(Exception):
            self.log().note(f"Some calls or loads are not counted, since the hook met {error!r}.")

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note_fault(error)


def _recorded_run(recorder: _Recorder, method: Any, inputs_in: Callable[..., Any]) -> Any:
    """`inputs_in` takes the method's arguments. This path is hot, so it spells out its guards."""

    @functools.wraps(method)
    def run(session: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            log = recorder.open_log or recorder.log()
            call = log.begin(getattr(session, _DESCRIPTION), inputs_in(*arguments, **keywords))
        except Exception as error:
            recorder.note_fault(error)
            call = None
        has_run = False
        try:
            result = method(session, *arguments, **keywords)
            has_run = True
            return result
        finally:
            try:
                if call is not None:
                    log.end(call, has_run)
            except Exception as error:
                recorder.note_fault(error)

    return run


def _load(recorder: _Recorder, session: Any, load: Callable[[], Any], files: dict[str, Any], given: Any) -> None:
    """`given` has the program's arguments by name."""
    log = None
    with recorder.guarded():
        log = recorder.log()
        log.count_work(1)
    start_ns = perf_counter_ns()
    try:
        load()
    finally:
        if log is not None:
            log.count_work(-1)
    took_ns = perf_counter_ns() - start_ns
    with recorder.guarded():
        options = describe(session, given.get("sess_options"), given.get("providers"), given.get("provider_options"))
        description = json.dumps({**options, "path": files["path"], "swapped_for": files["swapped_for"]})
        object.__setattr__(session, _DESCRIPTION, description)
        recorder.log().add_load(description, took_ns)


def _recorded_creation(recorder: _Recorder, method: Any) -> Any:
    signature = inspect.signature(method)

    @functools.wraps(method)
    def create(session: Any, *arguments: Any, **keywords: Any) -> None:
        files = None
        with recorder.guarded():
            start_ns = perf_counter_ns()
            bound = signature.bind(session, *arguments, **keywords)
            path = file_of(bound.arguments["path_or_bytes"], recorder.folder)
            files = {"path": path, "swapped_for": replacement_of(path, recorder.settings["swaps"])}
            recorder.log().add_sampling(start_ns)
        if files is None:
            method(session, *arguments, **keywords)
            return
        if files["swapped_for"]:
            bound.arguments["path_or_bytes"] = files["swapped_for"]
        _load(recorder, session, lambda: method(*bound.args, **bound.kwargs), files, bound.arguments)

    return create


def _recorded_reload(recorder: _Recorder, method: Any) -> Any:
    @functools.wraps(method)
    def set_providers(session: Any, providers: Any = None, provider_options: Any = None) -> None:
        files = json.loads(getattr(session, _DESCRIPTION, "{}"))
        options = getattr(session, "_sess_options_initial", None)
        given = {"sess_options": options, "providers": providers, "provider_options": provider_options}
        _load(recorder, session, lambda: method(session, providers, provider_options), files, given)

    return set_providers


def _noted_binding(recorder: _Recorder, method: Any, change: Callable[..., object]) -> Any:
    """`change` gets the bound inputs, and the method's arguments."""

    @functools.wraps(method)
    def bind(binding: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(binding, *arguments, **keywords)
        try:
            change(vars(binding).setdefault(_BOUND_INPUTS, {}), *arguments, **keywords)
        except Exception as error:
            recorder.note_fault(error)
        return result

    return bind


def _bind_address(
    inputs: dict[str, Any], name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
) -> None:
    inputs[name] = BoundBuffer(device_type, element_type, shape, buffer_ptr)


# Their parameters are named as the runtime's are, since a program may give any of them by keyword.
_INPUTS_OF_RUN: dict[str, Callable[..., Any]] = {
    "run": lambda output_names, input_feed, run_options=None: input_feed,
    "run_with_ort_values": lambda output_names, input_dict_ort_values, run_options=None: input_dict_ort_values,
    "run_with_iobinding": lambda iobinding, run_options=None: getattr(iobinding, _BOUND_INPUTS, {}),
}
_CHANGES_OF_BINDING: dict[str, Callable[..., object]] = {
    "bind_cpu_input": lambda inputs, name, arr_on_cpu: inputs.update({name: arr_on_cpu}),
    "bind_ortvalue_input": lambda inputs, name, ortvalue: inputs.update({name: ortvalue}),
    "bind_input": _bind_address,
    "clear_binding_inputs": lambda inputs: inputs.clear(),
}


def install(module: Any, folder: str) -> None:
    """`module` is the one that defines InferenceSession."""
    recorder = _Recorder(folder)
    watch_options(module.C.SessionOptions)
    module.InferenceSession.__init__ = _recorded_creation(recorder, module.InferenceSession.__init__)
    module.Session.set_providers = _recorded_reload(recorder, module.Session.set_providers)
    for name, inputs_in in _INPUTS_OF_RUN.items():
        setattr(module.Session, name, _recorded_run(recorder, getattr(module.Session, name), inputs_in))
    for name, change in _CHANGES_OF_BINDING.items():
        setattr(module.IOBinding, name, _noted_binding(recorder, getattr(module.IOBinding, name), change))
