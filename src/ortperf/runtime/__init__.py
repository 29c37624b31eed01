"""ONNX Runtime through its C API. Modules that the worker uses import only what the interpreter has built in."""
