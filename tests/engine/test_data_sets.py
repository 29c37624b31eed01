"""Several data sets: their order, their figures, and comparisons over them."""

import json

import numpy as np
import pytest
import zoo
from driving import codes, ortperf, summary_of
from fakes import MS, World, workload
from hypothesis import given
from hypothesis import strategies as st

import ortperf as library
from ortperf import compare
from ortperf.analysis.timing.data_sets import median_latency
from ortperf.engine.timing.rotation import Rotation


def timed_sets(replicates):
    return [data_set for replicate in replicates for block in replicate.blocks for data_set in block.data_sets]


def by_size(worker):
    return worker.size * MS


@given(st.lists(st.integers(1, 9), min_size=2, max_size=60), st.integers(0, 3))
def test_every_pass_holds_each_set_once(sizes, seed):
    order = Rotation(workload(sizes), seed).order
    for start in range(0, len(order), len(sizes)):
        assert sorted(order[start : start + len(sizes)]) == list(range(len(sizes)))


def test_the_order_is_seeded_shuffled_and_new_in_each_pass():
    first, again, other = (Rotation(workload([1] * 50), seed).order for seed in (1, 1, 2))
    assert first == again != other
    assert sorted(first[:50]) != first[:50] != first[50:100]


def test_a_short_stretch_draws_from_all_sizes():
    for seed in range(20):
        stretch = Rotation(workload(range(1, 1001)), seed).order[:100]
        assert np.bincount(np.array(stretch) // 250).tolist() == pytest.approx([25] * 4, abs=2)


@pytest.mark.parametrize("callers", [1, 3])
def test_no_set_repeats_before_all_have_run_across_rounds(callers):
    result = World(by_size, sizes=range(1, 38), callers=callers).measure(runs=100)
    order = timed_sets(result.replicates)
    assert len(result.replicates) == 5
    assert sorted(order[:37]) == sorted(order[37:74]) == list(range(37))


@pytest.mark.parametrize("stopping", [{"runs": 100}, {"duration": 1}, {"max_time": 2}])
@pytest.mark.parametrize("callers", [1, 2])
def test_both_sides_get_the_same_sets(stopping, callers):
    world = World(lambda worker: by_size(worker) * (3 if worker.label == "b" else 1), sizes=[1, 2] * 3, callers=callers)
    result = world.compare(**stopping)
    base, case = result.by_case()
    assert timed_sets(base) == timed_sets(case)
    assert set(timed_sets(base)) == set(range(6))
    assert result.summary.comparisons[0].ratio.value == pytest.approx(3)


def test_cases_that_take_turns_whole_get_the_same_sets_too(monkeypatch):
    monkeypatch.setattr("ortperf.system.available_memory_bytes", lambda: 1)
    world = World(lambda worker: by_size(worker) * (3 if worker.label == "b" else 1), sizes=range(1, 30))
    result = world.compare(max_time=3)
    base, case = result.by_case()
    assert timed_sets(base) == timed_sets(case)
    assert result.summary.comparisons[0].ratio.value == pytest.approx(3)
    assert result.summary.comparisons[0].max_abs_error == 0


def test_precision_does_not_end_a_measurement_before_every_set_has_run():
    def latency(worker):
        return MS * (5000 if (worker.label, worker.data_set) == ("b", 777) else 1)

    result = World(latency, sizes=[1] * 1000).compare(limit=0.1, max_time=60)
    assert result.summary.cases[1].data_sets.timed == 1000
    assert result.summary.comparisons[0].ratio.value == pytest.approx(6, rel=0.01)
    assert result.exit_code in (3, 5)


def test_the_ratio_is_of_one_pass_with_each_sets_median():
    def latency(worker):
        stall = 30 if worker.label == "b" and worker.world.rng.random() < 0.02 else 1
        return MS * {"a": [1, 1, 8], "b": [1, 1, 18]}[worker.label][worker.data_set] * stall

    found = World(latency, sizes=[1, 1, 1]).compare(runs=300).summary.comparisons[0]
    assert found.ratio.value == pytest.approx(2, rel=0.01)
    assert found.metrics["mean"].ratio.value > 2.2
    assert (found.sets_compared, found.set_to_blame.name) == (3, "set2")


@pytest.mark.slow
def test_a_model_is_not_called_different_from_itself_over_many_sets():
    def latency(worker):
        return by_size(worker) * np.exp(worker.world.rng.normal(0, 0.1))

    worlds = [World(latency, seed, process_spread=0.02, sizes=range(1, 41)) for seed in range(100)]
    verdicts = [
        world.compare(seed=seed, max_time=3).summary.comparisons[0].verdict for seed, world in enumerate(worlds)
    ]
    assert verdicts.count("faster") + verdicts.count("slower") <= 8


@pytest.mark.parametrize("sized", [True, False], ids=["work by size", "work by value"])
@pytest.mark.parametrize("runs", [40, 130, 500])
@pytest.mark.slow
def test_the_median_over_many_sets_is_covered_and_not_widened_by_their_mix(sized, runs):
    lengths = np.random.default_rng(0).permutation(np.geomspace(2, 40, 100))

    def latency(worker):
        return MS * lengths[worker.data_set] * np.exp(worker.world.rng.normal(0, 0.03))

    sizes = (100 * lengths).astype(int).tolist() if sized else [1] * 100
    results = (World(latency, seed, 0.03, sizes).measure(runs=runs, seed=seed, max_time=0.1) for seed in range(60))
    medians = [median_latency(result.plan.cases[0].workload, result.replicates) for result in results]
    assert np.mean([median.low <= np.median(lengths) / 1000 <= median.high for median in medians]) >= 0.92
    assert runs < 500 or np.mean([median.half_width for median in medians]) < 0.06


def test_a_shapes_first_run_is_measured_and_is_no_sample():
    def latency(worker):
        return by_size(worker) * (1 if worker.size in worker.sizes_met else 4)

    for summary in (
        World(latency, sizes=range(2, 9)).measure(runs=70).summary,
        World(latency, sizes=range(2, 9)).compare(runs=70).summary,
    ):
        case = summary.cases[0]
        assert case.latency_s.max.value == pytest.approx(0.008)
        assert [size.median_s.value for size in case.sizes] == pytest.approx(np.arange(2, 9) / 1000)
        assert case.new_shape_ratio.value == pytest.approx(4)
        assert "new-shape" in codes(summary)
    assert "new-shape" not in codes(World(by_size, sizes=range(2, 9)).measure(runs=70).summary)


def test_many_sizes_are_shown_in_bands():
    sizes = World(by_size, sizes=range(1, 81)).measure(runs=160).summary.cases[0].sizes
    assert [(size.smallest_inputs["x"], size.inputs["x"]) for size in sizes[:2]] == [([1], [10]), ([11], [20])]
    assert [(size.data_sets, size.runs) for size in sizes] == [(10, 20)] * 8


def test_the_peak_includes_the_largest_set_even_if_it_is_never_timed():
    case = World(lambda worker: MS, sizes=[1] * 99 + [500]).measure(runs=5).summary.cases[0]
    assert case.peak_rss_bytes.value == pytest.approx(500e6)


def test_rounds_with_different_sets_do_not_pass_for_a_noisy_machine():
    summary = World(lambda worker: MS * (1 + worker.data_set**2), sizes=[1] * 9).measure(runs=30).summary
    assert not {"noisy-machine", "drift"} & codes(summary)


@pytest.mark.parametrize("periodic", [False, True])
def test_a_stall_on_one_run_in_ten_fails_the_gate(periodic):
    def latency(worker):
        stalls = worker.runs % 10 == 9 if periodic else worker.world.rng.random() < 0.1
        return 5 * MS * (10 if worker.label == "b" and stalls else 1)

    for seed in range(5):
        result = World(latency, seed, process_spread=0.005).compare(limit=0.1, seed=seed)
        found = result.summary.comparisons[0]
        assert found.ratio.value < 1.1  # So it is the mean that fails the gate.
        assert 1.3 < found.metrics["mean"].ratio.value < 2.5
        assert (found.metrics["mean"].verdict, found.gate, result.exit_code) == ("slower", "fail", 3)
        assert "tail-differs" in codes(result.summary)
    assert "but the mean is shown to be beyond it" in result.to_markdown()


@pytest.mark.slow
def test_the_gate_sees_padding_on_two_sets(tmp_path):
    plain = zoo.save(zoo.looping(), tmp_path / "loop.onnx")
    padded = zoo.save(zoo.looping("trips = Max(n, least)", least=np.int64(200)), tmp_path / "padded.onnx")
    sets = zoo.save_trip_sets(tmp_path / "two", [10, 200])
    summary = summary_of(
        "compare", plain, padded, "--inputs", sets, "--runs", 100, "--threads", 1, "--fail-above", "10%", code=3
    )
    assert summary["comparisons"][0]["ratio"]["value"] == pytest.approx(1.9, rel=0.25)


@pytest.mark.slow
def test_the_gate_names_the_set_to_blame(tmp_path):
    plain = zoo.save(zoo.looping(), tmp_path / "loop.onnx")
    squared = zoo.save(zoo.looping("s = Mul(n, n) q = Div(s, k) trips = Max(n, q)", k=np.int64(5)), tmp_path / "b.onnx")
    sets = zoo.save_trip_sets(tmp_path / "five", [5, 5, 5, 5, 100])
    shown = ortperf(
        "compare", plain, squared, "--inputs", sets, "--runs", 50, "--threads", 1, "--fail-above", "10%", code=3
    )
    assert "0004.npz accounts for" in " ".join(shown.stdout.split())


def test_a_sorted_folder_is_sampled_all_over(tmp_path):
    model = zoo.save(zoo.looping(), tmp_path / "loop.onnx")
    result = library.run(model, inputs=zoo.save_trip_sets(tmp_path / "sets", [2] * 40 + [20] * 60), runs=20, threads=1)
    assert sum(data_set >= 40 for data_set in timed_sets(result.replicates)) == pytest.approx(12, abs=2)
    assert json.loads(result.to_json())["summary"]["cases"][0]["data_sets"] == {"count": 100, "timed": 20}
    assert "sets-not-covered" in codes(result.summary)
    assert "20 of 100 sets timed" in result.to_markdown()


def test_each_size_has_its_time_and_each_set_its_batch(tmp_path):
    model = zoo.save(zoo.chain(4, 256, "batch"), tmp_path / "m.onnx")
    sets = zoo.save_npz_sets(tmp_path / "sets", [{"h0": zoo.floats(batch, 256)} for batch in (256, 1, 16)])
    result = library.run(model, inputs=sets, runs=60, threads=1)
    case = result.summary.cases[0]
    assert [(size.inputs["h0"][0], size.runs) for size in case.sizes] == [(1, 20), (16, 20), (256, 20)]
    assert case.sizes[0].median_s.value < case.sizes[2].median_s.value
    assert all(size.first_run_s for size in case.sizes)
    assert case.items_per_s.value == pytest.approx(91 * case.throughput_per_s.value)
    assert case.slowest_sets[0].name == "0000.npz"
    assert r"float32\[1..256, 256\]" in result.to_markdown()
    result.plot(tmp_path / "sizes.svg")
    assert "latency by size" in (tmp_path / "sizes.svg").read_text()


def test_the_peak_of_a_short_run_is_that_of_the_largest_set(tmp_path):
    text = "(float[n] x) => (float[1] y) { u = Unsqueeze(x, axis) wide = Mul(u, x) s = Sin(wide) y = ReduceMax(s) }"
    model = zoo.save(zoo.parse(text.replace("float[1] y", "float[1, 1] y"), axis=np.array([1])), tmp_path / "m.onnx")
    sets = zoo.save_npz_sets(tmp_path / "sets", [{"x": zoo.floats(length)} for length in [*range(1, 20), 4000]])
    case = library.run(model, inputs=sets, runs=2, threads=1).summary.cases[0]
    assert case.peak_rss_bytes.value - case.load_rss_bytes.value > 4 * 4000**2


def test_inputs_that_the_sets_leave_out_follow_each_sets_size(tmp_path):
    text = "(float[N, S] x, int64[N, S] mask) => (float[N, S] y) { m = Cast<to=1>(mask) y = Mul(x, m) }"
    model = zoo.save(zoo.parse(text), tmp_path / "m.onnx")
    (tmp_path / "sets.json").write_text(json.dumps([{"x": [[0.5] * length]} for length in (3, 5, 7)]))
    result = library.run(model, inputs=tmp_path / "sets.json", runs=6)
    assert [size.inputs for size in result.summary.cases[0].sizes] == [{"x": [1, n], "mask": [1, n]} for n in (3, 5, 7)]
    assert result.plan.cases[0].workload.set_names == [f"sets.json[{index}]" for index in range(3)]


def test_an_open_loop_goes_through_the_sets_too(tmp_path):
    model = zoo.save(zoo.add("n"), tmp_path / "m.onnx")
    sets = zoo.save_npz_sets(tmp_path / "sets", [{"X": zoo.floats(length)} for length in range(1, 11)])
    result = library.sweep(model, inputs=sets, rate=200, arrivals="even", runs=10, threads=1)
    order = timed_sets(result.replicates)
    assert len(set(order)) == len(order) == 10 - result.summary.cases[0].queueing.unfinished


def test_different_work_leaves_the_gate_undecided(tmp_path):
    many = zoo.save(zoo.chain(4, rows="256"), tmp_path / "many.onnx")
    few = zoo.save(zoo.chain(6, rows="8"), tmp_path / "few.onnx")
    shown = ortperf("compare", many, few, "--runs", 50, "--threads", 1, "--fail-above", "3%", "--atol", 1e-5, code=5)
    assert "on different inputs" in " ".join(shown.stdout.split())
    assert "h0 is float32[256, 128] and float32[8, 128]" in shown.stderr


def test_work_that_the_user_varied_is_judged(tmp_path):
    model = zoo.save(zoo.chain(4, rows="batch"), tmp_path / "m.onnx")
    assert library.compare(model, vary={"dim.batch": [256, 1]}, runs=50, threads=1, fail_above="3%").exit_code == 0


def test_varying_generate_gives_each_side_its_own_data(tmp_path):
    model = zoo.save(zoo.add("n"), tmp_path / "m.onnx")
    for index, length in enumerate((7, 9)):
        zoo.save_set(tmp_path / f"set{index}", input_0=zoo.floats(length))
    given, generated = library.compare(model, vary="generate=false,true", runs=20).summary.cases
    assert (given.data_sets.count, generated.data_sets.count) == (2, 1)
    assert given.inputs["X"].shape == [7] != generated.inputs["X"].shape


def test_the_table_of_sizes_counts_the_sets_that_were_timed():
    result = World(lambda worker: worker.size * MS, sizes=[1, 2, 3] * 125).measure(runs=27, rounds=3)
    assert sum(size.timed_sets for size in result.summary.cases[0].sizes) == 27
    assert f"| {result.summary.cases[0].sizes[0].timed_sets} of 125 |" in result.to_markdown()


def test_small_files_are_read_once_for_all_cases(tmp_path, monkeypatch):
    models = [zoo.save(zoo.scaled(factor), tmp_path / f"{factor}.onnx") for factor in (1, 2)]
    sets = zoo.save_npz_sets(tmp_path / "sets", [{"x": zoo.floats(1, 4, seed=seed)} for seed in range(6)])
    opened = []
    load = np.load
    monkeypatch.setattr(np, "load", lambda file, **options: opened.append(file) or load(file, **options))
    compare(*models, inputs=sets, runs=2)
    assert len(opened) == 6
