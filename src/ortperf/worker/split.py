"""Splits a run on a device into the copy in, the computing and the copy out. It needs nothing but IO binding.

The copy in is the binding of the inputs. The copy out is what a run takes longer when its outputs are bound to the CPU.
"""

from __future__ import annotations

import time

from ortperf.runtime._loop import Caller, Order, Pace, Tally
from ortperf.runtime.api import encoded, pointer_array
from ortperf.runtime.native_session import create_binding, create_fence, create_run_options, output_memories
from ortperf.runtime.values import create_value
from ortperf.worker.protocol import RunParts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ortperf.runtime.native_session import NativeSession
    from ortperf.runtime.values import Raw
    from ortperf.schema.options import SessionOptions

_UNTIMED_REPEATS = 2  # A binding's first run allocates its outputs.


def _median(times_ns: list[int]) -> int:
    return sorted(times_ns)[len(times_ns) // 2]


def _run_ns(caller: Caller, data_set: int = 0) -> int:
    tally = Tally(1, 0)
    caller.time(Pace(Order([data_set]), 0, 1, None), tally)
    return tally.total_ns


def split_replay(caller: Caller, data_set: int, repeats: int) -> RunParts:
    """A captured graph allows no other binding than its own, so its copies cannot be timed."""
    times_ns = [(_run_ns(caller, data_set), caller.last_submission_ns) for _ in range(repeats)]
    compute_ns, enqueue_ns = (_median(list(column)) for column in zip(*times_ns, strict=True))
    return RunParts(copy_in_ns=None, compute_ns=compute_ns, copy_out_ns=None, enqueue_ns=enqueue_ns)


class _Splitter:
    def __init__(self, session: NativeSession, options: SessionOptions, data_set: dict[str, Raw]) -> None:
        api = session.api
        self._session = session
        self._inputs = {
            encoded(name): create_value(api, raw, borrow=True) for name, raw in data_set.items() if raw is not None
        }
        self._run_options = create_run_options(api, options, is_bound=True)
        memories = output_memories(session, options)
        self._fence = create_fence(session, options, memories)
        self._binding = create_binding(session, self._inputs, memories)
        self._staying = self._caller(self._binding, memories, self._fence)
        host_memories = [api.cpu_memory] * len(memories)
        # Copying the outputs waits for the device, so that needs no fence.
        self._returning = self._caller(create_binding(session, self._inputs, host_memories), host_memories, None)

    def _caller(self, binding: int, memories: list[int], fence: tuple[int, int] | None) -> Caller:
        session = self._session
        outputs = [
            (encoded(port.name), port.reusable, memory) for port, memory in zip(session.outputs, memories, strict=True)
        ]
        return Caller(session.api, session.handle, self._run_options, [(self._inputs, binding)], outputs, fence)

    def _copy_in_ns(self) -> int:
        api = self._session.api
        start_ns = time.perf_counter_ns()
        for name, value in self._inputs.items():
            api.call("BindInput", self._binding, name, value)
        api.call("SynchronizeBoundInputs", self._binding)
        if self._fence:
            source, target = self._fence
            api.call("CopyTensors", api.env, pointer_array([source]), pointer_array([target]), None, 1)
        return time.perf_counter_ns() - start_ns

    def repeat(self) -> tuple[int, int, int, int]:
        """The times of the copy in, the computing, the copy out and the enqueueing."""
        copy_in_ns = self._copy_in_ns()
        compute_ns = _run_ns(self._staying)
        return copy_in_ns, compute_ns, _run_ns(self._returning) - compute_ns, self._staying.last_submission_ns


def split_run(session: NativeSession, options: SessionOptions, data_set: dict[str, Raw], repeats: int) -> RunParts:
    splitter = _Splitter(session, options, data_set)
    times_ns = [splitter.repeat() for _ in range(_UNTIMED_REPEATS + repeats)][_UNTIMED_REPEATS:]
    copy_in_ns, compute_ns, copy_out_ns, enqueue_ns = (_median(list(column)) for column in zip(*times_ns, strict=True))
    return RunParts(
        copy_in_ns=copy_in_ns, compute_ns=compute_ns, copy_out_ns=max(1, copy_out_ns), enqueue_ns=enqueue_ns
    )
