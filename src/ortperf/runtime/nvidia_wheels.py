"""NVIDIA's libraries as pip installs them. The CUDA provider has no path to them."""

import re
from pathlib import Path

from ortperf.runtime.libraries import package_folders

_NVIDIA_FILE_PATTERNS = ("nvidia/*/lib/*.so.*", "nvidia/*/bin/**/*.dll", "tensorrt_libs/*")
_TORCH_FILE_PATTERNS = ("torch/lib/*.dll",)  # On Windows, PyTorch's wheel holds NVIDIA's libraries itself.
# The libraries that the CUDA and TensorRT providers need, without TensorRT's builder resources and cufftw.
_NVIDIA_LIBRARY = re.compile(
    r"(lib)?(cudart|cublas|cufft|curand|cudnn|nvrtc|nvJitLink|nvinfer|nvonnxparser)(?!_builder|w)"
)
_CUDA_IN_BUILD_INFO = re.compile(r"cuda_version\s*=\s*['\"](\d+)")
_CUDA_IN_PLUGIN_NAME = re.compile(r"onnxruntime_ep_cuda(\d+)-.*\.dist-info")
# Up to CUDA 12 each library has a folder of its own. Since then they share one, such as cu13.
_LAST_CUDA_WITH_OWN_FOLDERS = 12
_FOLDERS_OF_ANY_CUDA = ("cudnn", "tensorrt_libs", "torch")


def _site_folder(library: str) -> Path:
    """The library is SITE/onnxruntime/capi/NAME, or for a plugin SITE/PACKAGE/NAME."""
    folder = Path(library).parent
    return folder.parent.parent if folder.name == "capi" else folder.parent


def linked_cuda(library: str) -> int | None:
    """The major version of CUDA that a runtime or a plugin was built for, if its wheel tells."""
    build_info = Path(library).with_name("build_and_package_info.py")
    if build_info.is_file() and (found := _CUDA_IN_BUILD_INFO.search(build_info.read_text(encoding="utf-8"))):
        return int(found[1])
    wheels = (_CUDA_IN_PLUGIN_NAME.fullmatch(path.name) for path in _site_folder(library).glob("onnxruntime_ep_cuda*"))
    return next((int(found[1]) for found in wheels if found), None)


def _suits(file: Path, cuda: int | None) -> bool:
    """`file` is relative to its site folder."""
    if not _NVIDIA_LIBRARY.match(file.name) or ".alt." in file.name:
        return False
    if cuda is None or set(file.parts) & set(_FOLDERS_OF_ANY_CUDA):
        return True
    folder = file.parts[1]
    return folder == f"cu{cuda}" if re.fullmatch(r"cu\d+", folder) else cuda <= _LAST_CUDA_WITH_OWN_FOLDERS


def _first_found(library: str, package: str, patterns: tuple[str, ...]) -> list[str]:
    cuda = linked_cuda(library)
    for site in [_site_folder(library), *(folder.parent for folder in package_folders(package))]:
        files = [file for pattern in patterns for file in site.glob(pattern)]
        if suitable := [str(file) for file in files if _suits(file.relative_to(site), cuda)]:
            return sorted(suitable)
    return []


def nvidia_libraries(library: str) -> list[str]:
    """Those for the CUDA that a runtime or a plugin links, from beside it, or else from beside ortperf."""
    libraries = _first_found(library, "nvidia", _NVIDIA_FILE_PATTERNS)
    if not any("cudart" in Path(one).name for one in libraries):  # Two copies of CUDA would clash.
        libraries += _first_found(library, "torch", _TORCH_FILE_PATTERNS)
    return libraries
