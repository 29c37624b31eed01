from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ortperf.runtime.native_session import NativeSession

Inputs: TypeAlias = Sequence[Any] | Mapping[str, Any]
Spec: TypeAlias = tuple[bytes, np.dtype[Any] | None, int, list[int] | None]

class Core:
    def _attach(
        self, opened: NativeSession, input_names: tuple[str, ...], inputs: list[Spec], required_count: int
    ) -> None: ...
    def run(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> list[Any]: ...
    def run_1_1(self, x: ArrayLike, /) -> Any: ...
    def bind(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> Callable[[], list[Any]]: ...
