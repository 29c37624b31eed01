"""ONNX Runtime through its C API.

The worker imports api, slots, ports, values, providers and native_session. To keep it small and quick to start, they
import no NumPy, msgspec, typing, re, enum, collections or threading. So they use plain classes, and each defines its
own TYPE_CHECKING.
"""
