"""The few calls that ortperf makes to NVIDIA's own libraries, once a provider has loaded them."""

from __future__ import annotations

import ctypes
import os
import sys

from ortperf.errors import RuntimeFailure

_CUDA_MAJORS = (13, 12, 11)
_COPY_BY_ADDRESS = 4  # cudaMemcpyDefault: the addresses say which way a copy goes.
_PCI_ADDRESS_BYTES = 32
# For each library: its file on Linux and on Windows, the major versions to look for, and the call for its version.
_VERSIONED_LIBRARIES = {
    "cuDNN": ("libcudnn.so.{}", "cudnn64_{}.dll", (9, 8), "cudnnGetVersion"),
    "TensorRT": ("libnvinfer.so.{}", "nvinfer_{}.dll", (11, 10), "getInferLibVersion"),
}
_FIRST_FIVE_DIGIT_VERSION = 10_000  # Before it, the minor version had one digit: 8907 is 8.9.7, and 91002 is 9.10.2.


def _loaded_library(linux_name: str, windows_name: str, majors: tuple[int, ...]) -> ctypes.CDLL | None:
    """The copy that this process uses already. Loading another could give a second runtime."""
    for major in majors:
        try:
            if sys.platform == "win32":
                find_module = ctypes.windll.kernel32.GetModuleHandleW
                if find_module(windows_name.format(major)):
                    return ctypes.CDLL(windows_name.format(major), winmode=0)
            else:
                return ctypes.CDLL(linux_name.format(major), mode=os.RTLD_NOLOAD)
        except OSError:
            continue
    return None


def _dotted(version: int) -> str:
    major, rest = divmod(version, _FIRST_FIVE_DIGIT_VERSION if version >= _FIRST_FIVE_DIGIT_VERSION else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


class CudaRuntime:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.cudaGetErrorString.restype = ctypes.c_char_p

    def _call(self, name: str, *arguments: object) -> None:
        if error := getattr(self._library, name)(*arguments):
            raise RuntimeFailure(f"{name} failed: {self._library.cudaGetErrorString(error).decode()}")

    def copy(self, target: int, source: int, size_bytes: int, device: int) -> None:
        """A copy may return before it has arrived, and the provider's stream does not wait for it. So this does."""
        self._call("cudaSetDevice", device)
        addresses = ctypes.c_void_p(target), ctypes.c_void_p(source)
        self._call("cudaMemcpy", *addresses, ctypes.c_size_t(size_bytes), _COPY_BY_ADDRESS)
        self._call("cudaDeviceSynchronize")

    def pci_address(self, device: int) -> str:
        """NVML numbers the devices in another way, and ignores CUDA_VISIBLE_DEVICES."""
        text = ctypes.create_string_buffer(_PCI_ADDRESS_BYTES)
        self._call("cudaDeviceGetPCIBusId", text, len(text), device)
        return text.value.decode()

    def library_versions(self) -> dict[str, str]:
        number = ctypes.c_int()
        self._call("cudaRuntimeGetVersion", ctypes.byref(number))
        versions = {"CUDA": f"{number.value // 1000}.{number.value % 1000 // 10}"}
        for name, (linux_name, windows_name, majors, function) in _VERSIONED_LIBRARIES.items():
            library = _loaded_library(linux_name, windows_name, majors)
            if library and hasattr(library, function):
                versions[name] = _dotted(getattr(library, function)())
        return versions


def loaded_cuda() -> CudaRuntime | None:
    library = _loaded_library("libcudart.so.{}", "cudart64_{}.dll", _CUDA_MAJORS)
    return CudaRuntime(library) if library else None
