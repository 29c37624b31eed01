"""Small generative and streaming models, one for each kind of state, and plain Python loops that drive them."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import zoo

VOCABULARY = 50
WIDTH = 16
POSITIONS = 40

_WEIGHTS = {
    "embedding": zoo.floats(VOCABULARY, WIDTH, seed=1),
    "places": zoo.floats(POSITIONS, WIDTH, seed=2),
    "wq": zoo.floats(WIDTH, WIDTH, seed=3, scale=0.2),
    "wk": zoo.floats(WIDTH, WIDTH, seed=4, scale=0.2),
    "wv": zoo.floats(WIDTH, WIDTH, seed=5, scale=0.5),
    "head": zoo.floats(WIDTH, VOCABULARY, seed=6),
    "zero": np.int64(0),
    "one": np.int64(1),
    "axis1": np.array([1]),
    "axis2": np.array([2]),
    "far": np.float32(-1e9),
}
_PROJECT = """e = Gather(embedding, input_ids) p = Gather(places, position_ids) x = Add(e, p)
    q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)"""
_ATTEND = """kt = Transpose<perm = [0, 2, 1]>(keys) raw = MatMul(q, kt)
    sizes = Shape(keys) total = Gather(sizes, one) seen = Range(zero, total, one) at = Unsqueeze(position_ids, axis2)
    allowed = LessOrEqual(seen, at) scores = Where(allowed, raw, far)
    shares = Softmax(scores) mixed = MatMul(shares, values)"""
_TOKENS = "int64[batch, length] input_ids, int64[batch, length] position_ids"
_CACHE = "float[batch, past, 16] past_key, float[batch, past, 16] past_value"
_LOGITS = "float[batch, length, 50] logits"
_PRESENT = "float[batch, total, 16] present_key, float[batch, total, 16] present_value"
_APPEND = """keys = Concat<axis = 1>(past_key, k) values = Concat<axis = 1>(past_value, v)
    present_key = Identity(keys) present_value = Identity(values)"""


def _parse(text, domains="", **more):
    used = {name: value for name, value in _WEIGHTS.items() if re.search(rf"\b{name}\b", text)}
    return zoo.parse(text, domains=domains, **used, **more)


def cached(extra_work=0):
    """One attention layer with a growing cache. `extra_work` slows the reading of a prompt far more than a step."""
    padding = " ".join(f"w{n + 1} = Sin(w{n})" for n in range(extra_work))
    waste = f"w0 = MatMul(x, wide) {padding} small = ReduceMax<keepdims = 0>(w{extra_work}) no = Mul(small, nothing)"
    ending = f"{waste} out = Add(mixed, no)" if extra_work else "out = Identity(mixed)"
    more = {"wide": zoo.floats(WIDTH, 4096), "nothing": np.float32(0)} if extra_work else {}
    body = f"{_PROJECT} {_APPEND} {_ATTEND} {ending} logits = MatMul(out, head)"
    return _parse(f"({_TOKENS}, {_CACHE}) => ({_LOGITS}, {_PRESENT}) {{ {body} }}", **more)


def renamed(model):
    """The same model with ports called A, B, C and so on, and dimensions that say nothing."""
    ports = [*model.graph.input, *model.graph.output]
    names = {port.name: letter for port, letter in zip(ports, "ABCDEFGHIJ", strict=False)}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for port in ports:
        port.name = names[port.name]
        for dimension in port.type.tensor_type.shape.dim:
            if dimension.dim_param:
                dimension.dim_param = f"d{sum(map(ord, dimension.dim_param))}"
    return model


def uncached(causal=True):
    """The same function as `cached`."""
    attend = _ATTEND if causal else _ATTEND.replace("Where(allowed, raw, far)", "Identity(raw)")
    body = f"{_PROJECT} keys = Identity(k) values = Identity(v) {attend} logits = MatMul(mixed, head)"
    return _parse(f"({_TOKENS}) => ({_LOGITS}) {{ {body} }}")


def first_step():
    """The partner of `cached` in a pair of files."""
    body = f"""{_PROJECT} keys = Identity(k) values = Identity(v) present_key = Identity(k) present_value = Identity(v)
        {_ATTEND} logits = MatMul(mixed, head)"""
    return _parse(f"({_TOKENS}) => ({_LOGITS}, {_PRESENT}) {{ {body} }}")


def hybrid():
    """A growing cache, and a running sum of fixed size."""
    body = f"""{_PROJECT} {_APPEND} {_ATTEND} sums = CumSum(x, one) running = Add(sums, past_sum)
        added = ReduceSum(x, axis1) present_sum = Add(past_sum, added)
        both = Add(mixed, running) logits = MatMul(both, head)"""
    inputs = f"{_TOKENS}, {_CACHE}, float[batch, 1, 16] past_sum"
    return _parse(f"({inputs}) => ({_LOGITS}, {_PRESENT}, float[batch, 1, 16] present_sum) {{ {body} }}")


def recurrent():
    """It takes one token a step."""
    body = """e = Gather(embedding, input_ids) m = MatMul(state, wv) s = Add(e, m) new_state = Tanh(s)
        logits = MatMul(new_state, head)"""
    outputs = "float[batch, 1, 50] logits, float[batch, 1, 16] new_state"
    return _parse(f"(int64[batch, 1] input_ids, float[batch, 1, 16] state) => ({outputs}) {{ {body} }}")


def fused(attributes=""):
    """GroupQueryAttention, whose head size is left free as genai's builder leaves it."""
    cache = "float[batch, 2, past, head_size] past_key, float[batch, 2, past, head_size] past_value"
    present = "float[batch, 2, total, head_size] present_key, float[batch, 2, total, head_size] present_value"
    body = f"""{_PROJECT} mixed, present_key, present_value =
        com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2{attributes}>
        (q, k, v, past_key, past_value, seqlens_k, total_sequence_length) logits = MatMul(mixed, head)"""
    inputs = f"{_TOKENS}, {cache}, int32[batch] seqlens_k, int32 total_sequence_length"
    return _parse(f"({inputs}) => ({_LOGITS}, {present}) {{ {body} }}", domains=', "com.microsoft": 1')


def save_encoder_decoder(folder):
    """A merged decoder. After its first step it gives an empty placeholder for what it keeps of the encoder."""
    encoder = """(float[batch, 6, 16] input_features) => (float[batch, 6, 16] last_hidden_state) {
        last_hidden_state = Tanh(input_features) }"""
    zoo.save(zoo.parse(encoder), folder / "encoder_model.onnx")
    body = f"""{_PROJECT} {_APPEND} {_ATTEND}
        heard, present_memory = If(use_cache_branch) <
            then_branch = t () => (float[] a, float[] b) {{ a = Identity(past_memory) b = Identity(placeholder) }},
            else_branch = e () => (float[] c, float[] d) {{ c = MatMul(encoder_hidden_states, wk) d = Identity(c) }}>
        summary = ReduceSum(heard, axis1) both = Add(mixed, summary) logits = MatMul(both, head)"""
    inputs = f"""{_TOKENS}, {_CACHE}, float[batch, frames, 16] encoder_hidden_states,
        float[batch, frames, 16] past_memory, bool[1] use_cache_branch"""
    text = f"({inputs}) => ({_LOGITS}, {_PRESENT}, float[batch, kept, 16] present_memory) {{ {body} }}"
    model = _parse(text.replace("float[]", "float[p0, p1, 16]"), placeholder=np.zeros((0, 1, WIDTH), np.float32))
    zoo.save(model, folder / "decoder_model_merged.onnx")
    (folder / "config.json").write_text(json.dumps({"decoder_start_token_id": 3}))
    (folder / "preprocessor_config.json").write_text(json.dumps({"chunk_length": 30}))
    return folder


def save_tokenizer(folder, special=()):
    """Token 7 is the word w7. The special tokens take the last numbers."""
    first_special = VOCABULARY - len(special)
    words = [*(f"w{number}" for number in range(first_special)), *special]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    added = [{"id": first_special + place, "content": word, **flags} for place, word in enumerate(special)]
    model = {"type": "WordLevel", "vocab": {word: number for number, word in enumerate(words)}, "unk_token": "w0"}
    tokenizer = {"version": "1.0", "added_tokens": added, "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def words_of(tokens):
    return " ".join(f"w{token}" for token in tokens)


def greedy_by_rereading(prompt, count):
    """What `uncached`, and so every model with its function, makes of a prompt."""
    session = onnxruntime.InferenceSession(uncached().SerializeToString())
    tokens = list(prompt)
    for _ in range(count):
        (logits,) = session.run(None, {"input_ids": np.array([tokens]), "position_ids": np.arange(len(tokens))[None]})
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def smoother(weight=0.5):
    """A stream with a state of fixed size."""
    body = "kept = Mul(state, weight) new_state = Add(kept, x) y = Tanh(new_state)"
    text = f"(float[1, 8] x, float[1, 8] state) => (float[1, 8] y, float[1, 8] new_state) {{ {body} }}"
    return zoo.parse(text, weight=np.float32(weight))


def windowed(frames):
    """A stream whose state is its last so many frames, with ports that say nothing."""
    body = "t = Tanh(a) all = Concat<axis = 1>(b, t) d = Slice(all, start, end, axis1) c = ReduceSum(all, axis1)"
    text = f"(float[1, 1, 8] a, float[1, n, 8] b) => (float[1, 1, 8] c, float[1, m, 8] d) {{ {body} }}"
    return _parse(text, start=np.array([-frames]), end=np.array([2**40]))


def stream_outputs(path, chunk, state, count):
    """The outputs that are no state, after so many chunks of a plain loop. `state` maps outputs to inputs."""
    session = onnxruntime.InferenceSession(path)
    feed = chunk | {name: np.zeros_like(chunk[name]) for name in state.values()}
    for _ in range(count):
        outputs = dict(zip([port.name for port in onnx.load(path).graph.output], session.run(None, feed), strict=True))
        feed |= {name: outputs.pop(output) for output, name in state.items()}
    return outputs
