from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, overload

from ortperf.runtime.native_session import NativeSession
from ortperf.runtime.port_specs import PortSpec

_T = TypeVar("_T")

Inputs: TypeAlias = Sequence[object] | Mapping[str, object]

def view_as_numpy(given: object) -> object: ...
def call_keeping_float_mode(function: Callable[[], _T]) -> _T: ...

class SessionBase:
    def _attach(
        self,
        native_session: NativeSession,
        input_names: tuple[str, ...],
        input_ports: list[PortSpec],
        flushes_denormals: bool,
        may_call_python: bool,
    ) -> None: ...
    @overload
    def run(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> list[Any]: ...
    @overload
    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, object], run_options: None = None
    ) -> list[Any]: ...
    def run_1_1(self, x: object, /) -> Any: ...
    def bind(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> Callable[[], list[Any]]: ...
