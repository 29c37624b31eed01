import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from driving import ortperf

import ortperf as library

KEYS = {"average", "deviation", "min_exec", "max_exec", "repeat", "number", "ttime", "context_size", "warmup_time"}


def test_measure_time_counts_and_divides():
    calls = []
    timing = library.measure_time("calls.append(1)", {"calls": calls}, repeat=3, number=7, warmup=2)
    assert (set(timing), len(calls), timing["repeat"], timing["number"]) == (KEYS, 23, 3, 7)
    assert timing["ttime"] == pytest.approx(3 * timing["average"])
    assert timing["min_exec"] <= timing["average"] <= timing["max_exec"]
    slept = library.measure_time("import time; time.sleep(0.002)", repeat=1, number=5, div_by_number=False)
    assert slept["average"] >= 0.01


def test_measure_time_for_a_while():
    calls = []
    timing = library.measure_time(lambda: calls.append(1), warmup=0, max_time=0.02)
    assert timing["ttime"] >= 0.02
    assert timing["average"] * len(calls) == pytest.approx(timing["ttime"])
    with pytest.raises(ValueError, match="div_by_number"):
        library.measure_time("1", max_time=1, div_by_number=False)


@pytest.mark.slow
def test_the_command(tmp_path):
    shown = ortperf(
        "bindings", "--max-time", 0.2, "--json", "r.json", "--csv", "r.csv", "--plot", "r.png", cwd=tmp_path
    ).stdout
    assert shown.index("discrepancy") < shown.index("Time per call") < shown.index("On a 1x1 input, ortperf.run takes")
    rows = json.loads((tmp_path / "r.json").read_text())
    names = {
        "InferenceSession.run",
        "InferenceSession.run_with_iobinding",
        "ortperf.run",
        "ortperf.run_1_1",
        "ortperf.bind",
        "native loop",
    }
    assert {(row["name"], row["dim"]) for row in rows} >= {
        (name, side) for name in names for side in (1, 10, 100, 1000)
    }
    assert all(set(row) > KEYS and row["discrepancy"] == 0 and row["runtime_version"] for row in rows)
    assert [row["relative"] for row in rows if row["name"] == "InferenceSession.run"] == [1] * 4
    assert len(list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))) == len(rows)
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


def test_a_model_of_ones_own_as_a_dataframe(chain):
    frame = library.bindings(chain, max_time=0.1, threads=2).to_dataframe()
    assert (frame["discrepancy"] < 1e-5).all()
    assert "ortperf.bind" in set(frame["name"])


def test_the_example():
    shown = subprocess.check_output(
        [sys.executable, Path(__file__).parents[2] / "examples/time_bindings.py"], text=True
    )
    assert shown.count("discrepancy 0.0") == 4


def test_callbacks_see_the_trials_under_both_names(add):
    files = []
    trials = []
    shares = []
    library.bindings(add, max_time=0.05, on_read=files.extend, on_checked=trials.extend, on_progress=shares.append)
    (trial,) = trials
    assert str(add) in files
    assert trial.dim is None
    assert trial.discrepancies == [0] * len(trial.bindings)
    assert shares == sorted(shares)
    assert 0 < shares[-1] <= 1
