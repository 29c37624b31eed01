"""Times InferenceSession against ortperf.Session by hand: python examples/time_bindings.py"""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Before onnxruntime is imported.

import numpy as np
import onnx.parser
import onnxruntime

import ortperf

model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
    add (float[n, n] X) => (float[n, n] Y) <float one = {1}> { Y = Add(X, one) }""")
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
official_session = onnxruntime.InferenceSession(model.SerializeToString(), options)
ortperf_session = ortperf.Session(model, threads=1)

for side in (1, 10, 100, 1000):
    x = np.random.default_rng(0).random((side, side), np.float32)
    context = {"official": official_session, "ours": ortperf_session, "x": x, "bound": ortperf_session.bind([x])}
    discrepancy = np.abs(ortperf_session.run_1_1(x) - (x + 1)).max()
    print(f"{side}x{side}: discrepancy {discrepancy}")
    for statement in ("official.run(None, {'X': x})", "ours.run([x])", "ours.run_1_1(x)", "bound()"):
        timing = ortperf.measure_time(statement, context, warmup=10)
        print(f"  {statement:30}{timing['average'] * 1e6:9.2f} us")
