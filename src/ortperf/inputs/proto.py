"""ONNX's protobuf classes, without the rest of the onnx package, which takes most of a second to import."""

import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["pb"]


def _load() -> ModuleType:
    package = None if "onnx" in sys.modules else find_spec("onnx")
    source = Path(package.origin).with_name("onnx_ml_pb2.py") if package and package.origin else None
    spec = spec_from_file_location("onnx_ml_pb2", source) if source and source.is_file() else None
    if spec is None or spec.loader is None:
        import onnx

        return onnx
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx as pb
else:
    pb = _load()
