"""The drop-in `onnxruntime_perf_test`: its flags and output, on the same engine."""
