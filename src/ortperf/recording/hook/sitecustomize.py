"""Python imports this file as it starts, since its folder is on PYTHONPATH. It waits for onnxruntime to be imported."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Every Python process of the program pays for the imports here.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FOLDER_VARIABLE = "ORTPERF_RECORDING"

_OWN_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_ortperf_hook"
_SESSION_MODULE = "onnxruntime.capi.onnxruntime_inference_collection"


def _mark(folder: str, reach: str) -> None:
    """These marks tell why no session was seen."""
    try:  # noqa: SIM105 - contextlib is slow to import.
        open(os.path.join(folder, f"{reach}.mark"), "w").close()
    except OSError:
        pass


def _patch(module: ModuleType, folder: str) -> None:
    from importlib import import_module
    from importlib.machinery import ModuleSpec
    from importlib.util import module_from_spec

    package = ModuleSpec(_PACKAGE, None, is_package=True)
    package.submodule_search_locations = [_OWN_FOLDER]
    sys.modules[_PACKAGE] = module_from_spec(package)
    import_module(f"{_PACKAGE}.session_patches").install(module, folder)


class _PatchingLoader:
    def __init__(self, loader: Any, folder: str) -> None:
        self._loader = loader
        self._folder = folder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _mark(self._folder, "runtime")
        try:
            _patch(module, self._folder)
        except Exception:  # The program goes on, unrecorded.
            _mark(self._folder, "fault")


class _ImportWatcher:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "onnxruntime_genai":
            _mark(self._folder, "genai")
        if name != _SESSION_MODULE:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None:
            spec.loader = _PatchingLoader(spec.loader, self._folder)  # type: ignore[assignment]
        return spec


def _make_way() -> None:
    """The program gets its own path back, and any sitecustomize that this file hid."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _OWN_FOLDER]
    own_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = own_module


if __name__ == "sitecustomize":
    if _folder := os.environ.get(FOLDER_VARIABLE):
        _mark(_folder, "python")
        sys.meta_path.insert(0, _ImportWatcher(_folder))
    _make_way()
