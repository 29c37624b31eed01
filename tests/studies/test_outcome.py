"""Every command that has a gate, in every way that it can end: the exit code, the outcome and the opening agree."""

import html
import json
import re

import decoders
import pytest
import zoo
from onnx import TensorProto, helper

import ortperf
from ortperf.report.formats import terminal
from ortperf.report.formats.html import to_html
from ortperf.report.layout import document_for

ENDINGS = {
    "met": (0, "pass", "Passed:"),
    "missed": (3, "fail", "Failed:"),
    "nothing to compare": (5, "undecided", "Undecided:"),
    "a failed case": (1, "error", "Error:"),
    "interrupted": (130, "incomplete", "Incomplete:"),
}
OPTIONS = {
    "run": {"runs": 5},
    "compare": {"runs": 5, "vary": {"no-arena": [False, True]}},
    "accuracy": {"vary": {"no-arena": [False, True]}},
    "sweep": {"runs": 2, "vary": {"no-arena": [False, True]}},
    "load": {"rate": 1000, "runs": 5},
    "stream": {"runs": 2},
    "generate": {"runs": 1, "prompt": 4, "tokens": 3},
    "check": {},
    "profile": {"runs": 2},
    "tune": {"max_time": 3, "vary": {"opt-level": ["all", "none"]}},
    "optimize": {"max_time": 20},
}
QUICK = ("run", "compare", "accuracy")
IN_STEPS = ("profile", "tune", "optimize")
# What is left for a tuning to search.
FIXED = {"provider": "cpu", **dict.fromkeys(("flush_denormals", "no_spin", "parallel", "no_arena"), False)}
COMMANDS = [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in OPTIONS]


class Interrupting(ortperf.Watcher):
    """Presses Ctrl-C once a round has ended or, without any, when the outputs are checked."""

    def round(self, half_width):
        raise KeyboardInterrupt

    def checking_outputs(self, checked, wanted):
        raise KeyboardInterrupt


def model_for(command):
    if command == "generate":
        return decoders.cached()
    if command == "stream":
        return decoders.smoother(0.9)
    # Only optimising the graph folds its constants, and only quantising speeds up its products.
    body = " ".join(f"w{n + 1} = Tanh(w{n})" for n in range(8)) + " m = MatMul(x, w8) n = MatMul(m, w8) y = Relu(n)"
    return zoo.parse(f"(float[16, 256] x) => (float[16, 256] y) {{ {body} }}", w0=zoo.floats(256, 256))


def made_random(model):
    (output,) = model.graph.output
    model.graph.node[-1].output[0] = "plain"
    model.graph.node.append(helper.make_node("RandomNormalLike", ["plain"], ["noise"]))
    model.graph.node.append(helper.make_node("Add", ["plain", "noise"], [output.name]))
    return model


def made_unloadable(model):
    model.graph.node[-1].domain = "nowhere"
    model.opset_import.add(domain="nowhere", version=1)
    return model


def finish(command, model, watcher=None, **options):
    options = OPTIONS[command] | {"threads": 1} | (FIXED if command == "tune" else {}) | options
    try:
        if command != "check":
            return getattr(ortperf, command)(model, watcher=watcher, **options)
        keys = {"model": model.name, "runs": 5, **options}
        suite = model.with_name("ortperf.toml")
        suite.write_text("[[benchmark]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
        return ortperf.check(suite, watcher=watcher, exclusive=False)
    except (ortperf.MeasurementError, ortperf.Interrupted) as stop:
        return stop.result


def end_in(ending, command, folder):
    model = model_for(command)
    options = {"budgets": ["file_size<1B" if ending == "missed" else "file_size<1GB"]}
    if ending == "nothing to compare":
        options |= {"check": {"baseline": "gone.onnx"}, "optimize": {"min_cosine": 0.5}}.get(command, {"atol": 0.1})
        model = made_random(model) if command in ("compare", "accuracy", "optimize", "tune") else model
    if ending == "nothing to compare" and command == "optimize":  # A gain that no noise can hide.
        model.graph.input.append(helper.make_tensor_value_info("w0", TensorProto.FLOAT, [256, 256]))
        options |= {"remedies": "unlist-weights"}
    if ending == "nothing to compare" and command == "tune":
        options |= {"opt_level": "none"}
    if ending == "a failed case" and command in ("generate", "stream"):  # These try the model before they time it.
        options["watcher"] = Deleting(folder / "m.onnx")
    elif ending == "a failed case":
        model = made_unloadable(model)
    if ending == "interrupted":
        options["watcher"] = Interrupting()
    return finish(command, zoo.save(model, folder / "m.onnx"), **options)


class Deleting(ortperf.Watcher):
    def __init__(self, path):
        self.path = path

    def begin(self, measurement):
        self.path.unlink()


def openings(result):
    document = document_for(result, result.summary)
    page = to_html(document, [])
    yield terminal.to_text(document).splitlines()[1]
    yield result.to_markdown().split("\n\n")[1].strip("*")
    yield html.unescape(re.sub("<.*?>", "", re.search(r'<p class="conclusion">(.*?)</p>', page)[1]))


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("command", COMMANDS)
def test_the_exit_code_the_outcome_and_the_opening_agree(command, ending, tmp_path):
    code, outcome, word = ENDINGS[ending]
    result = end_in(ending, command, tmp_path)
    if ending == "met" and result.summary.search and result.summary.search.needs_time:  # The machine is too busy.
        code, outcome, word = ENDINGS["nothing to compare"]
    result.save(tmp_path / "r.json")
    for same in (result, ortperf.Result.load(tmp_path / "r.json")):
        assert (same.exit_code, same.summary.outcome) == (code, outcome), same
        assert [text[: len(word)] for text in openings(same)] == [word] * 3
    assert json.loads((tmp_path / "r.json").read_text())["summary"]["outcome"] == outcome
    if code:
        with pytest.raises(AssertionError, match=f"^{word}"):
            result.check()
    else:
        result.check()


def test_there_is_no_outcome_if_nothing_was_asked(add):
    result = ortperf.run(add, runs=5)
    assert (result.summary.outcome, result.summary.checks, result.exit_code) == (None, [], 0)
    assert all(text.startswith("Median") for text in openings(result))


def assert_renders(result, folder):
    assert result.summary.cases[0].label in result.to_csv()
    assert json.loads(result.to_json())["summary"]["cases"]
    assert result.to_markdown().startswith("### ")
    assert terminal.to_text(document_for(result, result.summary))
    exports = [json.loads(result.export(name)) for name in ("bencher", "github")]
    page = result.to_html()
    assert page.rstrip().endswith("</html>")
    if result.plan.study.interrupted and result.plan.study.kind in (*IN_STEPS, "accuracy"):  # It has next to nothing.
        return
    assert "<svg" in page and (all(exports) or result.plan.study.kind == "accuracy")
    result.plot(folder / "chart.svg")
    assert (folder / "chart.svg").read_text().startswith("<svg")
    assert len(result.to_dataframe())
    assert all((finding.case or 0) < len(result.summary.cases) for finding in result.summary.findings)


@pytest.mark.parametrize("ending", ["met", pytest.param("interrupted", marks=pytest.mark.slow)])
@pytest.mark.parametrize("command", COMMANDS)
def test_every_study_renders_in_every_format(command, ending, tmp_path):
    assert_renders(end_in(ending, command, tmp_path), tmp_path)


@pytest.mark.slow
def test_a_chain_renders_and_has_a_key_of_its_own(add, chain, tmp_path):
    result = ortperf.run(add, then=chain, runs=5, threads=2)
    assert_renders(result, tmp_path)
    assert result.summary.cases[0].key == "add.onnx then=chain.onnx threads=2"
