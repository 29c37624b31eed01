"""generate_peers.py genai|python FOLDER PROMPT TOKENS GENERATIONS: prints a token's time and the peak memory."""

import json
import os
import sys
import time
from statistics import median

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np


def genai_generation(folder, prompt, tokens):
    import onnxruntime_genai as genai

    config = genai.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}))
    model = genai.Model(config)
    length = prompt.size + tokens

    def generate():
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(max_length=length, min_length=length, do_sample=False)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(prompt.astype(np.int32))
        for _ in range(tokens):
            generator.generate_next_token()
            yield

    return generate


def python_generation(folder, prompt, tokens):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
    with open(f"{folder}/genai_config.json") as file:
        decoder = json.load(file)["model"]["decoder"]
    empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
    cache_names = [port.name.replace("present", "past_key_values") for port in session.get_outputs()[1:]]

    def generate():
        feed = {"input_ids": prompt[None]} | dict.fromkeys(cache_names, empty)
        for made in range(tokens):
            feed["attention_mask"] = np.ones((1, prompt.size + made), np.int64)
            logits, *cache = session.run(None, feed)
            feed = {"input_ids": logits[:, -1:].argmax(-1)} | dict(zip(cache_names, cache, strict=True))
            yield

    return generate


def main(peer, folder, prompt_length, tokens, generations):
    prompt = np.random.default_rng(0).integers(3, 100, int(prompt_length))
    generate = {"genai": genai_generation, "python": python_generation}[peer](folder, prompt, int(tokens))
    list(generate())
    steps_s = [np.diff([time.perf_counter() for _ in generate()]) for _ in range(int(generations))]
    with open("/proc/self/status") as status:
        peak_bytes = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    print(json.dumps([median(np.concatenate(steps_s)), peak_bytes]))


main(*sys.argv[1:])
