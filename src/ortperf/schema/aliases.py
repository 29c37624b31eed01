"""The types of the arguments that the public functions take."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, Union

if TYPE_CHECKING:
    from onnx import ModelProto

PathLike: TypeAlias = str | os.PathLike[str]
"""A path, as text or as a Path."""

ModelSource: TypeAlias = Union[str, os.PathLike[str], bytes, "ModelProto"]
"""A model: a file, a folder holding one, hf://OWNER/REPO/PATH, a ModelProto, or the bytes of one."""

Vary: TypeAlias = Mapping[str, Sequence[object] | str] | Sequence[str] | str
"""The values to try for each option: {"threads": [1, 2], "dim.batch": [1, 8]}, or "threads=1,2"."""

Seconds: TypeAlias = float | str
"""Seconds, or text with a unit, such as "500ms"."""

Share: TypeAlias = float | str
"""A fraction such as 0.02, or text such as "2%"."""
