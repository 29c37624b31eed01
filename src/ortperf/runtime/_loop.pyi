from collections.abc import Callable, Sequence

from ortperf.runtime.api import Api

def was_stopped() -> bool: ...
def stop_on_signal() -> None: ...

class Order:
    def __init__(self, data_sets: list[int]) -> None: ...

class Tally:
    stride: int
    count: int
    total_ns: int
    min_ns: int
    max_ns: int
    end_ns: int
    def __init__(self, capacity: int, seed: int) -> None: ...
    def thin_to(self, stride: int) -> None: ...
    def latencies_ns(self) -> list[int]: ...
    def data_sets(self) -> list[int]: ...

class Pace:
    start_ns: int
    def __init__(self, order: Order, first_run: int, runs: int | None, duration_ns: int | None) -> None: ...

class Arrivals:
    start_ns: int
    span_ns: int
    def __init__(
        self,
        order: Order,
        first_run: int,
        runs: int | None,
        duration_ns: int,
        rate: float,
        poisson: bool,
        seed: int,
        lead: float = 0,
    ) -> None: ...
    def unfinished(self) -> int: ...

class ScriptLoop:
    first_tokens: Tally
    later_tokens: Tally
    most_steps: int
    most_tokens: int
    times_steps: bool
    def __init__(
        self,
        api: Api,
        slots: list[tuple[int, bool]],
        steps: Sequence[object],
        units: Sequence[object],
        restarts: bool,
        table: tuple[int | bytes, ...] | None,
        fence: tuple[int, int] | None,
    ) -> None: ...
    def begin_unit(self, data_set: int) -> None: ...
    def step(self, index: int) -> None: ...
    def value(self, slot: int) -> int: ...
    def release_outputs(self) -> None: ...

class Caller:
    script_loop: ScriptLoop | None
    refill: Callable[[int], int] | None
    last_submission_ns: int
    last_set: int
    runs: int
    def __init__(
        self,
        api: Api,
        session: int,
        run_options: int,
        feeds: list[tuple[dict[bytes, int], int]],
        outputs: list[tuple[bytes, bool, int]],
        fence: tuple[int, int] | None = None,
    ) -> None: ...
    def time(self, pace: Pace, tally: Tally, spool: int = -1) -> None: ...
    def outputs(self) -> list[int]: ...
    def serve(self, arrivals: Arrivals, latency: Tally, service: Tally, waiting: Tally, lateness: Tally) -> None: ...
