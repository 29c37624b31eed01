"""Whole generations, on a small model for each kind of state and on published exports."""

import json
import os

import decoders
import numpy as np
import onnx
import pytest
import zoo
from driving import codes, ortperf, summary_of

import ortperf as library

PROMPT = [7, 21, 4, 33, 9]


def generation_of(model, **options):
    return library.generate(model, **{"runs": 2, "threads": 1} | options).summary.cases[0].generation


@pytest.fixture
def cached(tmp_path):
    return zoo.save(decoders.cached(), tmp_path / "cached" / "model.onnx")


def pair_of_files(folder):
    zoo.save(decoders.first_step(), folder / "decoder_model.onnx")
    zoo.save(decoders.cached(), folder / "decoder_with_past_model.onnx")
    return folder


@pytest.mark.parametrize("kind", ["cached", "renamed", "uncached", "pair"])
@pytest.mark.parametrize("io_binding", [False, True])
def test_greedy_tokens_are_those_of_a_plain_loop(tmp_path, kind, io_binding):
    models = {
        "cached": decoders.cached(),
        "renamed": decoders.renamed(decoders.cached()),
        "uncached": decoders.uncached(),
    }
    model = pair_of_files(tmp_path) if kind == "pair" else zoo.save(models[kind], tmp_path / "m.onnx")
    batch = np.array([PROMPT, PROMPT[::-1]])
    made = generation_of(model, inputs={"input_ids": batch}, tokens=12, greedy=True, io_binding=io_binding)
    assert made.tokens == decoders.greedy_by_rereading(PROMPT, 12)
    assert (made.verified, made.batch, made.prompt_tokens) == (True, 2, 5)
    assert made.cache_bytes_per_token == (None if kind == "uncached" else 2 * 16 * 4)


def test_a_hybrids_fixed_state_adds_nothing_to_the_cache(tmp_path):
    made = generation_of(zoo.save(decoders.hybrid(), tmp_path / "m.onnx"))
    assert (made.verified, made.cache_bytes_per_token) == (True, 2 * 16 * 4)


def test_a_fused_kernel_updates_its_cache_in_place(tmp_path):
    result = library.generate(zoo.save(decoders.fused(), tmp_path / "m.onnx"), runs=2, prompt=10, tokens=5)
    assert [buffer.shape for buffer in result.plan.cases[0].workload.script.in_place.values()] == [[1, 2, 15, 8]] * 2
    assert result.summary.cases[0].generation.verified


def test_a_model_that_takes_one_token_reads_the_prompt_step_by_step(tmp_path):
    result = library.generate(zoo.save(decoders.recurrent(), tmp_path / "m.onnx"), runs=2, prompt=9, tokens=4)
    assert result.plan.cases[0].workload.script.steps == 9 + 3
    assert result.summary.cases[0].generation.verified is None
    assert any("could not be checked" in note for note in result.summary.notes)


def test_an_encoder_and_a_merged_decoder(tmp_path):
    summary = summary_of("generate", decoders.save_encoder_decoder(tmp_path), "--runs", 2)
    (case,) = summary["cases"]
    assert (case["generation"]["verified"], case["generation"]["prefill_tokens_per_s"]) == (True, None)
    assert case["stream"]["real_time_factor"]["value"] == pytest.approx(case["latency_s"]["median"]["value"] / 30)
    assert "encoder_model.onnx, decoder_model_merged.onnx" in summary["notes"][0]


def test_a_wrong_pairing_fails_the_loop_check_and_gets_no_figures(cached):
    crossed = "--state", "present_key=past_value", "--state", "present_value=past_key"
    (case,) = summary_of("generate", cached, *crossed, code=1)["cases"]
    assert (case["generation"]["verified"], case["generation"]["token_s"], case["runs"]) == (False, None, 0)
    assert "failed its check" in case["error"]


def test_the_figures_add_up_and_survive_saving(cached, tmp_path):
    result = library.generate(cached, runs=50, prompt=20, tokens=11, dims={"batch": 2}, threads=1)
    (case,) = result.summary.cases
    made = case.generation
    first_s = 2 * 20 / made.prefill_tokens_per_s.value
    later_s = 10 / made.tokens_per_s.value
    assert first_s + later_s == pytest.approx(case.latency_s.mean.value)
    assert [step.context for step in made.by_context] == list(range(20, 30))
    assert case.state == {"present_key": "past_key", "present_value": "past_value"}
    result.save(tmp_path / "r.json")
    assert library.Result.load(tmp_path / "r.json").summary == result.summary
    assert "tokens_per_s" in result.to_csv()
    assert "as the context grows" in result.to_html()


def test_the_defaults_shrink_and_too_long_a_prompt_is_refused(cached):
    made = generation_of(cached)
    assert made.prompt_tokens + made.new_tokens == decoders.POSITIONS
    assert "which is 40 tokens" in ortperf("generate", cached, "--prompt", 35, "--tokens", 6, code=1).stderr


@pytest.mark.slow
def test_a_slow_first_token_fails_the_gate_and_logits_are_compared(cached, tmp_path):
    slow = zoo.save(decoders.cached(extra_work=2), tmp_path / "slow" / "model.onnx")
    words = "--vary", "prompt=8,32", "--tokens", 6, "--threads", 1, "--runs", 100, "--fail-above", "20%"
    summary = summary_of("generate", cached, slow, *words, code=3)
    assert [(found["base"], found["case"]) for found in summary["comparisons"]] == [(0, 2), (1, 3)]
    found = summary["comparisons"][1]
    assert found["metrics"]["first_token_s"]["verdict"] == "slower"
    assert found["metrics"]["first_token_s"]["ratio"]["value"] > 2 * found["metrics"]["token_s"]["ratio"]["value"]
    assert (found["cosine"], found["top1_agreement"]) == (1, 1)


def test_each_prompt_length_gets_a_sentence_before_the_table(cached):
    shown = ortperf("generate", cached, "--vary", "prompt=8,32", "--tokens", 4, "--runs", 2).stdout
    assert shown.index("prompt=8: ") < shown.index("prompt=32: ") < shown.index("──")


def test_a_decoder_without_a_cache_is_called_that(tmp_path):
    assert "no-cache" in codes(summary_of("generate", zoo.save(decoders.uncached(), tmp_path / "m.onnx"), "--runs", 1))


@pytest.mark.parametrize("command", ["generate", "stream"])
def test_a_model_with_no_state_is_refused(add, command):
    assert "--state" in ortperf(command, add, code=1).stderr


def test_a_model_that_looks_ahead_is_no_decoder(tmp_path):
    model = zoo.save(decoders.uncached(causal=False), tmp_path / "m.onnx")
    assert "--state" in ortperf("generate", model, code=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--state", "nope=past_key"], "no output 'nope'"),
        (["--state", "present_*=nope_*"], "no input 'nope_key'"),
        (["--dim", "length=5"], "--prompt and --tokens"),
        (["--fail-above", "3%"], "something to compare"),
    ],
)
def test_wrong_usage(cached, words, message):
    assert message in ortperf("generate", cached, *words, code=2).stderr


def test_text_goes_in_and_comes_out(cached, tmp_path):
    decoders.save_tokenizer(cached.parent)
    (tmp_path / "prompt.txt").write_text(decoders.words_of(PROMPT))
    made = generation_of(cached, inputs=tmp_path / "prompt.txt", greedy=True, tokens=3)
    assert made.text == decoders.words_of(decoders.greedy_by_rereading(PROMPT, 3))


def test_run_and_inputs_speak_of_the_state(cached):
    sizes = "--dim", "past=8"
    assert "'ortperf generate'" in ortperf("run", cached, *sizes, "--runs", 1).stderr
    assert "feeds the input" in ortperf("inputs", cached, *sizes).stdout


@pytest.mark.slow
def test_prefill_and_decode_are_profiled_apart(tmp_path):
    prefill, decode = library.profile(pair_of_files(tmp_path), prompt=30, runs=6).summary.cases
    shapes = [{node.op_type: node.outputs[0] for node in case.slowest_nodes} for case in (prefill, decode)]
    assert [by_type["Softmax"] for by_type in shapes] == [[1, 30, 30], [1, 1, 31]]
    assert decode.peak_nodes == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen2-genai", "qwen2-optimum", "t5-merged", "whisper-pair"])
def test_published_exports_give_pytorchs_tokens(corpus, name):
    folder = corpus / "generators" / name
    made = generation_of(folder, inputs=folder / "prompt.npz", greedy=True, tokens=12)
    assert (made.tokens, made.verified) == (json.loads((folder / "greedy.json").read_text()), True)


@pytest.mark.slow
def test_state_stays_on_the_device(vulkan, cached):
    result = library.generate(
        cached, provider="webgpu", inputs={"input_ids": np.array([PROMPT])}, greedy=True, tokens=6, runs=1
    )
    assert result.summary.cases[0].generation.tokens == decoders.greedy_by_rereading(PROMPT, 6)
    assert all(name.startswith("WebGPU") for name in result.replicates[0].bound_memories)
    assert result.replicates[0].bound_memories


@pytest.mark.parametrize("prompt", [3, 20])
def test_a_cache_that_is_a_sliding_window_gives_the_tokens_of_a_whole_one(tmp_path, prompt):
    window = ", local_window_size = 8"
    whole = zoo.save(decoders.fused(window), tmp_path / "whole/m.onnx")
    sliding = zoo.save(decoders.fused(f"{window}, sliding_window_cache = 1"), tmp_path / "sliding/m.onnx")
    expected, made = (generation_of(model, prompt=prompt, tokens=15, greedy=True) for model in (whole, sliding))
    assert (made.tokens, made.verified) == (expected.tokens, True)


def test_genais_session_options_apply_below_the_users(cached):
    options = {"intra_op_num_threads": 3, "config_entries": {"session.disable_prepacking": "1", "a.b": "theirs"}}
    config = {"model": {"decoder": {"filename": "model.onnx", "session_options": options}}}
    (cached.parent / "genai_config.json").write_text(json.dumps(config))
    theirs = library.generate(cached.parent, runs=1).plan.cases[0].session
    assert (theirs.threads, theirs.config["session.disable_prepacking"]) == (3, "1")
    own = library.generate(cached.parent, runs=1, threads=1, config={"a.b": "own"}).plan.cases[0].session
    assert (own.threads, own.config["a.b"]) == (1, "own")


def test_a_cached_model_of_the_hub_runs_offline(tmp_path):
    repository = tmp_path / "hub/models--o--r"
    zoo.save(decoders.cached(), repository / "snapshots" / ("a" * 40) / "onnx/model.onnx")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    assert summary_of("generate", "hf://o/r", "--runs", 1, env=offline)["cases"][0]["generation"]["verified"]


def test_rounding_that_hides_the_loop_is_a_note_and_no_failure(tmp_path):
    model = decoders.cached()
    model.graph.node[-1].input[0] = "rounded"
    # The scale depends on every position of the step, as with dynamic quantising, and the offset makes it coarse.
    coarse = onnx.parser.parse_graph("""g (float out, float x) => (float rounded) {
        gain = Constant<value_float = 30.0>() top = ReduceMax<keepdims = 0>(x) offset = Mul(top, gain)
        shifted = Add(out, offset) small, scale, middle = DynamicQuantizeLinear(shifted)
        rounded = DequantizeLinear(small, scale, middle) }""")
    last = model.graph.node.pop()
    model.graph.node.extend([*coarse.node, last])
    summary = library.generate(zoo.save(model, tmp_path / "m.onnx"), runs=1).summary
    assert (summary.cases[0].status, summary.cases[0].generation.verified) == ("ok", None)
    assert any("quantising moves its logits" in note for note in summary.notes)
