"""Small models with a cause of slowness each."""

import numpy as np
import onnx
import onnxruntime
import zoo
from zoo import floats

RUNTIME = ', "com.microsoft": 1'


def listed(model):
    for tensor in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return model


def classifier(classes=50):
    text = f"""(float[N, 8] x) => (seq(map(int64, float)) y) {{
        s = MatMul(x, w) y = ai.onnx.ml.ZipMap<classlabels_int64s={list(range(classes))}>(s) }}"""
    return zoo.parse(text, domains=', "ai.onnx.ml": 3', w=floats(8, classes))


def weight_only():
    text = "(float[1, 512] x) => (float[1, 512] y) { w = DequantizeLinear(q, scale) y = Gemm(x, w) }"
    return zoo.parse(text, q=(20 * floats(512, 512)).astype(np.int8), scale=np.float32(0.01))


def half():
    text = "(float16[4, 64] x) => (float16[4, 64] y) { m = MatMul(x, w) y = Softmax(m) }"
    return zoo.parse(text, w=floats(64, 64, scale=0.1).astype(np.float16))


def integer_conv():
    text = """(float[1, 8, 32, 32] x) => (float[1, 8, 30, 30] y) { q, s, z = DynamicQuantizeLinear(x)
        both = Mul(s, scale) c = ConvInteger(q, w, z, zero) f = Cast<to=1>(c) y = Mul(f, both) }"""
    weights = (128 + 20 * floats(8, 8, 3, 3)).astype(np.uint8)
    return zoo.parse(text, w=weights, zero=np.uint8(128), scale=np.float32(0.01))


def packed():
    text = """(float[1, 64] x) => (float[1, 64] y) {
        y = com.microsoft.MatMulNBits<K=64, N=64, bits=4, block_size=32>(x, w, scales) }"""
    weights = np.random.default_rng(0).integers(256, size=(64, 2, 16), dtype=np.uint8)
    return zoo.parse(text, domains=RUNTIME, w=weights, scales=np.full(128, 0.01, np.float32))


def signed_activations():
    text = """(float[1, 8, 32, 32] x) => (float[1, 8, 30, 30] y) {
        q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear(stored, scale, none) y = Conv(d, w) }"""
    stored = (20 * floats(8, 8, 3, 3)).astype(np.int8)
    return zoo.parse(text, stored=stored, scale=np.float32(0.02), zero=np.int8(-5), none=np.int8(0))


def attention(length=512):
    text = f"""(float[1, {length}, 16] x) => (float[1, {length}, 16] y) {{
        r = Reshape(x, split) q = Transpose<perm=[0, 2, 1, 3]>(r) k = Transpose<perm=[0, 2, 3, 1]>(r)
        s = MatMul(q, k) t = Div(s, three) p = Softmax<axis=-1>(t) m = MatMul(p, q)
        u = Transpose<perm=[0, 2, 1, 3]>(m) y = Reshape(u, joined) }}"""
    return zoo.parse(text, split=[0, 0, 2, 8], joined=[0, 0, 16], three=np.float32(3))


def outputs_of(path, x):
    """Unoptimised, since a fusion may round."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {session.get_inputs()[0].name: x})[0]
