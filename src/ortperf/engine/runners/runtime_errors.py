"""The one reader of the runtime's error messages. Its error codes do not tell their causes apart."""

import re

from ortperf.engine.runners.interface import OutOfMemory, Refused

_OUT_OF_MEMORY = re.compile("out of memory|Failed to allocate memory|ALLOC_FAILED")
_EXTENSIONS_CURE = "That operator is probably in onnxruntime-extensions: install it, and add --custom-ops extensions."
_MISSING = r"(?:\.so[.\d]*|\.dll))(?::? cannot open shared object|\" which is missing)"
# The first that is found is given. \1 stands for what the pattern's group matched.
_CAUSES = {
    r"invalid device ordinal|Invalid device ID": (
        "There is no GPU with that device_id. 'nvidia-smi -L' lists them, and CUDA_VISIBLE_DEVICES may hide some."
    ),
    r"no CUDA-capable device": "CUDA finds no GPU. Check 'nvidia-smi', and CUDA_VISIBLE_DEVICES.",
    r"driver version is insufficient": (
        "The NVIDIA driver is missing, or too old for this runtime's CUDA. Update it, or use an older --runtime."
    ),
    rf"((?:libcuda|nvcuda){_MISSING}": (
        r"\1 is missing, which is part of the NVIDIA driver. Install the driver and check it with 'nvidia-smi'. "
        "In a container, pass the GPU in, as with 'docker run --gpus all'."
    ),
    r"cuDNN is unavailable": "cuDNN is missing, and this model needs it. Install it with: {install}",
    rf"((?:lib)?nv(?:infer|onnxparser)\w*{_MISSING}": (
        r"TensorRT's \1 is missing. Install that version of it (pip install tensorrt), or use --provider cuda."
    ),
    rf"((?:lib)?(?:cu(?:dart|blas|dnn|fft|rand)|nvrtc)\w*{_MISSING}": (
        r"The NVIDIA library \1 is missing. Install it with: {install}"
    ),
    r"(?i)cuda.*out of memory": "The GPU is out of memory. See what holds it with 'nvidia-smi'.",
    r"cannot use the graph capture feature": (
        "This model's graph cannot be captured: it has control flow, or nodes on the CPU. Turn capture off."
    ),
}
# Here the runtime's own words name the cause, and these follow them.
_CURES = {
    r"under development": "Its opset is too new for this runtime: export with a lower one, or use a newer --runtime.",
    r"Unsupported model IR version": "Save it with a lower IR version, or use a newer --runtime.",
    r"com\.microsoft\.extensions:|ai\.onnx\.contrib:": _EXTENSIONS_CURE,
    r"is not a registered function/op": "If that is a custom operator, load its library with --custom-ops.",
    r"Could not find an implementation": "Try another --provider or --runtime, which may have it.",
    r"!model_path\.empty\(\)": "This runtime cannot find external data for a model given as bytes: drop -l.",
    r"Protobuf parsing failed": "The file is damaged: download or export it again.",
}
# Such as "/src/cuda_call.cc:129 void onnxruntime::CudaCall(ERRTYPE, int) [with ERRTYPE = cudaError] ".
_SIGNATURE = re.compile(r"\S+\.(?:cc|h):\d+ [^\n]*?onnxruntime::[^\n(]*\([^\n]*?\)(?: const)?(?: \[with [^\n]*?\])? ")


def refusal(message: str) -> Refused:
    return OutOfMemory(message) if _OUT_OF_MEMORY.search(message) else Refused(message)


def _nvidia_install_command(runtime_version: str | None, is_plugin: bool) -> str:
    """Each release of the runtime links one version of CUDA, so the command keeps the release."""
    if is_plugin:
        return 'pip install "cuda-toolkit[all]==N.*" nvidia-cudnn-cuN, where N is the 12 or 13 in the plugin\'s name'
    release = f"=={runtime_version}" if runtime_version else ""
    return f'pip install "onnxruntime-gpu[cuda,cudnn]{release}"'


def with_cause(error: str, runtime_version: str | None = None, is_plugin: bool = False) -> str:
    """Puts a known cause and its cure before the runtime's own words, which often bury them."""
    for pattern, cause in _CAUSES.items():
        if match := re.search(pattern, error):
            sentence = match.expand(cause).format(install=_nvidia_install_command(runtime_version, is_plugin))
            return f"{sentence}\n{_SIGNATURE.sub('', error)}"
    return error


def explained(error: str, runtime_version: str | None = None, is_plugin: bool = False) -> str:
    """For a failed load."""
    plain_error = _SIGNATURE.sub("", error)
    if (message := with_cause(error, runtime_version, is_plugin)) != error:
        return message
    cures = [cure for pattern, cure in _CURES.items() if re.search(pattern, error)]
    return "\n".join([plain_error, *cures[:1]])
