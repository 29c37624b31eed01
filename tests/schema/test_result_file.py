import json
from pathlib import Path

import jsonschema
import pytest

import ortperf
from ortperf.studies.catalog import STUDIES

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*.json"))
ROLES_OF_STAGES = {"": ["measured", "back-to-back"], "confirmation": ["default", "challenger"]}
ANSWERS = ("best", "best_reason", "fastest", "slowest", "most_productive", "date", "commit")
SCHEMA = json.loads((Path(__file__).parents[2] / "docs/result.schema.json").read_text())


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_released_files_open_whole(path):
    """The fixtures are never regenerated."""
    saved, again = json.loads(path.read_text()), json.loads(ortperf.Result.load(path).to_json())
    for old, new in zip(saved["plan"]["cases"], again["plan"]["cases"], strict=True):
        stage = old.pop("stage", "")
        assert new["role"] in ROLES_OF_STAGES.get(stage, [stage])
    assert holds(again["plan"], saved["plan"])
    assert holds(again["replicates"], saved["replicates"])
    assert all(holds(again["summary"][part], saved["summary"][part]) for part in ANSWERS if part in saved["summary"])
    for before, after in zip(saved["summary"]["cases"], again["summary"]["cases"], strict=True):
        assert after["latency_s"]["median"]["value"] == pytest.approx(before["latency_s"]["median"]["value"])
    jsonschema.validate(saved, SCHEMA)


def test_every_released_study_has_a_fixture_of_format_2():
    assert {f"format-2-{name}.json" for name in STUDIES.keys() - {"accuracy"}} <= {path.name for path in FIXTURES}


def test_the_summary_is_computed_again(tmp_path):
    saved = json.loads(FIXTURES[0].read_text())
    (tmp_path / "r.json").write_text(json.dumps(saved | {"summary": "nonsense"}))
    assert ortperf.Result.load(tmp_path / "r.json").summary["cases"][0]["runs"] == saved["summary"]["cases"][0]["runs"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: '{"name": 1}', "not an ortperf result"),
        (lambda text: "<html>", "not an ortperf result"),
        (lambda text: text.replace('"format":1', '"format":99'), "Upgrade"),
        (lambda text: text.replace('"case":0', '"case":70'), "damaged"),
        (lambda text: text.replace('"kind":"compare"', '"kind":"os.path"'), "a study that this ortperf lacks"),
    ],
)
def test_bad_files_are_named(tmp_path, change, cause):
    (tmp_path / "r.json").write_text(change(FIXTURES[0].read_text()))
    with pytest.raises(ortperf.OrtperfError, match=cause):
        ortperf.Result.load(tmp_path / "r.json")
