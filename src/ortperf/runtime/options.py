"""Settles session options before they are used: checks names, and finds the libraries that they stand for."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from ortperf.errors import RuntimeFailure, UsageError, unknown_name
from ortperf.runtime.libraries import find_library
from ortperf.runtime.providers import PROVIDERS, short_name
from ortperf.schema.options import SessionOptions
from ortperf.system import LIBRARY_SUFFIX

_REMOVED = {"ngraph": " Its successor is openvino.", "nuphar": ""}
_DROPPED_BY_OPENVINO = ("enable_vpu_fast_compile", "enable_npu_fast_compile", "use_compiled_network", "blob_dump_path")
_NVIDIA_LIBRARY = re.compile(
    r"(lib)?(cudart|cublas|cufft|curand|cudnn|nvrtc|nvJitLink|nvinfer|nvonnxparser)(?!_builder|w)"
)


def _library_of(package: str, pattern: str) -> str | None:
    """Found without importing the package, which might import onnxruntime."""
    spec = find_spec(package)
    folders = map(Path, spec.submodule_search_locations or []) if spec else []
    return next((str(file) for folder in folders for file in sorted(folder.glob(pattern))), None)


def installed_plugin(name: str) -> str | None:
    package = PROVIDERS[name].plugin if name in PROVIDERS else ""
    return _library_of(package, f"*onnxruntime_providers_*{LIBRARY_SUFFIX}") if package else None


def _existing(library: str) -> str:
    if os.path.isfile(library):
        return os.path.abspath(library)
    raise RuntimeFailure(f"The library {library} does not exist.")


def _custom_ops(library: str) -> str:
    if library != "extensions" or os.path.isfile(library):
        return _existing(library)
    found = _library_of("onnxruntime_extensions", "_extensions_pydll*.[sp][oy]*")
    if found is None:
        raise RuntimeFailure("Those operators are not installed: pip install onnxruntime-extensions")
    return found


def _nvidia_libraries(runtime: str | None) -> list[str]:
    """Those that pip installed beside the runtime, or beside ortperf. The CUDA provider has no path to them."""
    spec = find_spec("nvidia")
    homes = [Path(find_library(runtime)).parent.parent.parent]
    homes += [Path(each).parent for each in spec.submodule_search_locations or []] if spec else []
    for home in homes:
        files = [
            file
            for pattern in ("nvidia/*/lib/*.so.*", "nvidia/*/bin/**/*.dll", "tensorrt_libs/*")
            for file in home.glob(pattern)
        ]
        if found := sorted(
            str(file) for file in files if _NVIDIA_LIBRARY.match(file.name) and ".alt." not in file.name
        ):
            return found
    return []


def _provider_name(given: str, has_plugins: bool) -> str:
    name = short_name(given)
    if name in _REMOVED:
        raise UsageError(f"The provider '{name}' is in no supported ONNX Runtime.{_REMOVED[name]}")
    if name not in PROVIDERS and not has_plugins:
        raise unknown_name("provider", given, PROVIDERS)
    return name


def _modern_openvino(options: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    kept = {key: value for key, value in options.items() if key not in _DROPPED_BY_OPENVINO}
    if old := re.fullmatch(r"(\w+(?:\.\d+)?)_(FP32|FP16|U8)", kept.get("device_type", "")):
        kept = {"precision": old[2]} | kept | {"device_type": old[1]}
    return kept, [f"OpenVINO no longer has the option {key}, so it is skipped." for key in options if key not in kept]


def resolve_options(options: SessionOptions) -> tuple[SessionOptions, list[str]]:
    """The options as the runtime layer takes them, and notes for the user."""
    plugins = {name: _existing(library) for name, library in options.plugins.items()}
    provider = _provider_name(options.provider, bool(plugins))
    if not plugins and (library := installed_plugin(provider)):
        plugins = {provider: library}
    provider_options, notes = options.provider_options, list[str]()
    if provider == "openvino":
        provider_options, notes = _modern_openvino(provider_options)
    if provider == "xnnpack" and options.threads:
        provider_options = {"intra_op_num_threads": str(options.threads)} | provider_options  # Its pool is its own.
    on_cuda = provider in PROVIDERS and PROVIDERS[provider].memory == "Cuda"
    return replace(
        options,
        provider=provider,
        provider_options=provider_options,
        more_providers={_provider_name(name, bool(plugins)): each for name, each in options.more_providers.items()},
        plugins=plugins,
        custom_ops=[_custom_ops(library) for library in options.custom_ops],
        preload=_nvidia_libraries(options.runtime) if on_cuda else [],
    ), notes
