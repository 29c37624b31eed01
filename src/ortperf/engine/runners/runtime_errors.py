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
    rf"((?:lib)?nv(?:infer|onnxparser)\w*{_MISSING}": (
        r"TensorRT's \1 is missing. Install that version of it (pip install tensorrt), or use --provider cuda."
    ),
    rf"((?:lib)?(?:cu(?:dart|blas|dnn|fft|rand)|nvrtc)\w*{_MISSING}": (
        r'The NVIDIA library \1 is missing. Install it with: pip install "onnxruntime-gpu[cuda,cudnn]"'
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


def explained(error: str) -> str:
    """Puts the cause and the cure of a failed load before the runtime's own words, which often bury them."""
    plain_error = _SIGNATURE.sub("", error)
    for pattern, cause in _CAUSES.items():
        if match := re.search(pattern, error):
            return f"{match.expand(cause)}\n{plain_error}"
    cures = [cure for pattern, cure in _CURES.items() if re.search(pattern, error)]
    return "\n".join([plain_error, *cures[:1]])
