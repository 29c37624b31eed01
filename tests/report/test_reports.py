"""Users' text stays text in every format, and each kind of page is sound in a real browser."""

import csv
import io
import json
import os
import shutil
from itertools import product

import decoders
import pytest
import zoo
from driving import ortperf

import ortperf as library

HOSTILE = '=1+1 </svg><script>alert("x")</script> [red]|`a` \x1b[2J\\'
# The tables that need scrolling, and the texts of a chart that leave the screen.
CLIPPED = """() => [
    ...[...document.querySelectorAll(".scroll")].filter(box => box.scrollWidth > box.clientWidth),
    ...[...document.querySelectorAll("svg text")].filter(text => {
        const box = text.getBoundingClientRect();
        return box.width && (box.left < 0 || box.right > innerWidth);
    }),
].map(element => element.textContent)"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    graph = zoo.chain(2, 64, "n")
    graph.graph.input[0].name = graph.graph.node[0].input[0] = HOSTILE
    graph.graph.node[0].name = f"/{HOSTILE}/MatMul"
    return zoo.save(graph, tmp_path_factory.mktemp("reports") / "=<i>[bold]\x1b.onnx")


def test_names_stay_text(model, tmp_path):
    done = ortperf("profile", model, "--runs", 4, "--json", tmp_path / "r.json")
    result = library.Result.load(tmp_path / "r.json")
    assert HOSTILE in result.summary.cases[0].slowest_nodes[0].name + "".join(
        each.name for each in result.summary.cases[0].slowest_nodes
    )
    assert "[bold]" in done.stdout
    for text in (done.stdout, done.stderr, result.to_markdown(), result.to_csv(), result.to_html()):
        assert "\x1b" not in text
    assert "<script" not in result.to_html() + result.to_markdown() + result._repr_html_()
    assert all(not cell.startswith("=") for row in csv.reader(io.StringIO(result.to_csv())) for cell in row)


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not path:
        pytest.skip("needs chromium on PATH, or in CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "run M --runs 300",
        "compare M M --runs 100",
        "compare M M --vary threads=1,2 --runs 100",
        "run M --inputs SETS --runs 60",
        "compare M M --inputs SETS --runs 60",
        "sweep M --vary dim.n=1,64 --vary threads=1,2 --runs 4",
        "tune M --max-time 3 --provider cpu",
        "load M --rate 200 --duration 1",
        "load M --slo p90<1s --max-time 2",
        "profile M --runs 6",
        "profile M M --runs 6",
        "bindings --max-time 0.2",
        "generate DECODER --runs 3",
        "generate DECODER DECODER --runs 3",
        "stream STREAM --hop 10ms --runs 100",
        "optimize M --min-cosine 0.9 --max-time 10",
        "check SUITE",
    ],
)
def test_each_page_in_a_browser(browser, model, tmp_path, line):
    file = tmp_path / "r.html"
    sets = zoo.save_npz_sets(tmp_path / "sets", [{"arr_0": zoo.floats(rows, 64)} for rows in range(1, 21)])
    suite = tmp_path / "ortperf.toml"
    entry = {"name": HOSTILE, "model": str(model), "runs": 100, "budgets": ["p90<10s", "peak_memory<30GB"]}
    suite.write_text("[[benchmark]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in entry.items()))
    files = {
        "M": model,
        "SETS": sets,
        "SUITE": suite,
        "DECODER": zoo.save(decoders.cached(), tmp_path / "decoder.onnx"),
        "STREAM": zoo.save(decoders.smoother(), tmp_path / "stream.onnx"),
    }
    done = ortperf(*(files.get(word, word) for word in line.split()), "--html", file, code=None)
    is_a_search = line.startswith(("tune", "optimize")) or "--slo" in line
    assert done.returncode in ((0, 5) if is_a_search else (0,))  # So short a search may end undecided.
    assert file.stat().st_size < 2e6
    for width, scheme in product((1200, 400), ("light", "dark")):
        page, troubles = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme), []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda found, troubles=troubles: troubles.append(found))
        page.on(
            "request", lambda request, troubles=troubles: request.url == file.as_uri() or troubles.append(request.url)
        )
        page.goto(file.as_uri())
        assert page.locator("svg:visible .role-mark > *").count() > 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(CLIPPED) == []
        assert page.locator("script, i").count() == 0
        assert not troubles
        page.close()
