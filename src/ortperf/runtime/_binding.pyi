from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ortperf.runtime.native_session import NativeSession

Inputs: TypeAlias = Sequence[object] | Mapping[str, object]
# A port's name, its NumPy type, the C API's number for that type, and its sizes.
PortSpec: TypeAlias = tuple[bytes, np.dtype[np.generic] | None, int, list[int] | None]

class SessionBase:
    def _attach(
        self,
        native_session: NativeSession,
        input_names: tuple[str, ...],
        input_ports: list[PortSpec],
        required_count: int,
    ) -> None: ...
    def run(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> list[Any]: ...
    def run_1_1(self, x: ArrayLike, /) -> Any: ...
    def bind(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> Callable[[], list[Any]]: ...
