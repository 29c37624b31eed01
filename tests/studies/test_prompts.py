"""Generations on the user's prompts: files of them, chat templates, answers that end, and arrivals at a rate."""

import json

import decoders
import numpy as np
import pytest
import zoo
from decoders import words_of
from driving import ortperf, summary_of

import ortperf as library
from ortperf.errors import InputError

PROMPTS = [[7, 21, 4], [5], [33, 9, 2, 2, 18, 40]]
LINES = list(map(words_of, PROMPTS))
TEMPLATE = "{% for m in messages %}{{ 'w1' if m.role == 'user' else 'w2' }} {{ m.content }} {% endfor %}w3"


@pytest.fixture
def model(tmp_path):
    path = zoo.save(decoders.cached(), tmp_path / "model/model.onnx")
    decoders.save_tokenizer(path.parent)
    (path.parent / "chat_template.jinja").write_text(TEMPLATE)
    return path


@pytest.fixture
def lines(tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(LINES) + "\n")
    return tmp_path / "prompts.txt"


def generated(*models, **options):
    return library.generate(*models, **{"runs": 3, "threads": 1, "tokens": 8} | options)


def info_of(result, case=0):
    return result.plan.cases[case].workload.generation


def save_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("kind", ["lines", "records", "table", "folder"])
def test_every_prompt_is_a_data_set(model, lines, tmp_path, kind):
    (tmp_path / "p.csv").write_text("\n".join(["id,prompt", *(f"{n},{line}" for n, line in enumerate(LINES))]))
    (tmp_path / "folder").mkdir()
    for number, line in enumerate(LINES):
        (tmp_path / f"folder/{number}.txt").write_text(line.replace(" ", "\n") + "\n")
    records = save_records(tmp_path / "p.jsonl", [{"prompt": line} for line in LINES])
    given = {"lines": lines, "records": records, "table": tmp_path / "p.csv", "folder": tmp_path / "folder"}[kind]
    result = generated(model, inputs=given)
    made = result.summary.cases[0].generation
    assert (made.prompts, info_of(result).prompt_lengths) == (3, [3, 1, 6])
    assert [(band.shortest, band.first_token_s is not None) for band in made.by_prompt] == [
        (n, True) for n in (1, 3, 6)
    ]
    assert made.text == words_of(decoders.greedy_by_rereading(PROMPTS[0], 8))


def test_a_first_token_that_waited_is_not_set_against_the_prompts_length(model, lines):
    result = library.generate(model, inputs=lines, tokens=4, rate=200, max_time=2, threads=1)
    assert {case.queueing is None for case in result.summary.cases if case.generation.by_prompt} == {True}
    assert "by the length of the prompt" in result.to_markdown()


def test_messages_imply_the_template_and_their_last_answer_is_left_out(model, tmp_path):
    roles = "system", "user", "assistant"
    messages = [{"role": role, "content": line} for role, line in zip(roles, LINES, strict=True)]
    result = generated(model, inputs=save_records(tmp_path / "c.jsonl", [{"id": "a", "messages": messages}]))
    assert info_of(result).tokens == decoders.greedy_by_rereading([2, 7, 21, 4, 1, 5, 3], 8)


def test_chat_wraps_plain_text(model, lines):
    assert info_of(generated(model, inputs=lines, chat=True)).prompt_lengths == [5, 3, 8]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception('No such role') }}", "No such role"),
        ("{% for", "cannot be read"),
    ],
)
def test_a_template_that_fails_is_named_with_its_cause(model, lines, template, cause):
    (model.parent / "chat_template.jinja").write_text(template)
    with pytest.raises(InputError, match=f"chat template.*{cause}"):
        generated(model, inputs=lines, chat=True)


def test_answers_end_at_the_end_token_and_compared_models_do_the_same_work(model, lines, tmp_path):
    answers = [decoders.greedy_by_rereading(prompt, 12) for prompt in PROMPTS]
    end = answers[0][2]
    lengths = [answer.index(end) + 1 if end in answer else 12 for answer in answers]
    (model.parent / "generation_config.json").write_text(json.dumps({"eos_token_id": [end]}))
    other = zoo.save(decoders.hybrid(), tmp_path / "other/model.onnx")
    result = generated(model, other, inputs=lines, until_end=True, tokens=12)
    assert len(set(lengths)) > 1
    assert info_of(result, 0).answer_lengths == info_of(result, 1).answer_lengths == lengths
    assert not result.summary.comparisons[0].different_work
    result.save(tmp_path / "r.json")
    assert library.Result.load(tmp_path / "r.json").summary == result.summary
    assert "length of the prompt" in result.to_html()


def test_until_end_needs_an_end_token(model, lines):
    with pytest.raises(InputError, match="eos_token_id"):
        generated(model, inputs=lines, until_end=True)


@pytest.mark.parametrize("setting", [{"callers": 2}, {"dims": {"batch": 2}}])
def test_one_users_tokens_and_all_tokens_are_told_apart(model, setting):
    (case,) = generated(model, runs=40, prompt=4, **setting).summary.cases
    made = case.generation
    assert made.total_tokens_per_s.value == pytest.approx(case.throughput_per_s.value * made.batch * 8)
    later_s = case.latency_s.mean.value - made.batch * 4 / made.prefill_tokens_per_s.value
    assert made.tokens_per_s.value == pytest.approx(7 / later_s)


def test_budgets_and_exports_have_the_figures_of_tokens(model, lines, tmp_path):
    budgets = "--budget", "first_token_p90<10s", "--budget", "token_p90<1ns"
    exports = "--export", "bencher=0.json", "--export", "bencher-v1=1.json"
    words = "generate", model, "--inputs", lines, "--tokens", 4, "--runs", 120, *budgets, *exports
    summary = summary_of(*words, code=3, cwd=tmp_path)
    assert [check["outcome"] for check in summary["checks"]] == ["fail", "pass"]
    (measures,) = json.loads((tmp_path / "0.json").read_text()).values()
    assert measures["tokens-per-second"]["value"] == summary["cases"][0]["generation"]["tokens_per_s"]["value"]
    assert list(json.loads((tmp_path / "1.json").read_text()).values()) == [[{"measures": measures}]]


def test_at_a_rate_the_first_token_includes_the_wait(model):
    (case, _) = library.generate(model, rate=1e6, tokens=30, prompt=4, threads=1, duration=0.2).summary.cases
    later_s = 29 / case.generation.tokens_per_s.value
    assert case.queueing.mean_waiting_s > 10 * later_s
    assert case.generation.first_token_s.value == pytest.approx(case.latency_s.median.value, rel=0.2)


def test_an_objective_on_the_first_token_decides_the_exit_code(model):
    words = "generate", model, "--tokens", 2, "--rate", 300, "--threads", 1, "--duration", 0.5, "--slo"
    assert ortperf(*words, "first_token_p90<1ns", code=3).stdout.count("first_token_p90") >= 1


def test_models_cannot_be_compared_in_a_queue(model):
    assert "share one queue" in ortperf("generate", model, model, "--rate", 5, "--fail-above", "5%", code=2).stderr


def test_token_prompts_of_several_lengths(model):
    result = generated(model, inputs=[{"input_ids": np.array([prompt])} for prompt in PROMPTS])
    assert info_of(result).prompt_lengths == [3, 1, 6]
