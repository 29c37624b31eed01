"""The report on a program: where its time goes, what its models are given and, after --swap, what changed."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from ortperf.paths import shortened
from ortperf.report import phrases
from ortperf.report.document import Chart, Document, Fact, Table
from ortperf.report.quality import detail_tables, has_other_answers, loss_sentence
from ortperf.schema.measurement import Measurement
from ortperf.schema.recording import RecordedModel, Recording
from ortperf.schema.summary import Summary
from ortperf.units import byte_size, duration, figure, percent, plural, shape_range_text, shape_text

_SHAPES_LISTED = 3
_SHAPES_ON_PAGE = 10
_INPUTS_LISTED = 4
_NOTABLE_SHARE = 0.01
_NO_BOUND_ABOVE = 0.99  # Of the models' share.
_SMALLEST_SHOWN_CHANGE = 0.1  # Two runs of one program can differ by this much.


def _time_sentence(recording: Recording) -> str:
    share = recording.model_share
    others = f"loading them {percent(recording.load_share)}, and the rest {percent(1 - share - recording.load_share)}"
    sentence = f"Of the program's {duration(recording.wall_s)}, calls to models take {percent(share)}, {others}."
    if share > _NO_BOUND_ABOVE:
        return sentence
    return f"{sentence} Faster models could make it at most {figure(1 / (1 - share), 2)} times as fast."


def _speed_text(before_s: float, after_s: float) -> str:
    return f"{before_s / after_s:.2f}x" if before_s and after_s else ""


def _change_sentence(earlier: Recording, recording: Recording) -> str:
    times = f"With the swap, the program takes {duration(recording.wall_s)} in place of {duration(earlier.wall_s)}"
    if earlier.exit_code or recording.exit_code:
        return f"{times}. The runs exited with {earlier.exit_code} and {recording.exit_code}, so their work may differ."
    speed = earlier.wall_s / recording.wall_s
    if abs(speed - 1) < _SMALLEST_SHOWN_CHANGE:
        return f"{times}. One run of each cannot show so small a change."
    return f"{times}: {figure(speed, 3)} times as fast, from one run of each."


def _conclusions(measurement: Measurement, summary: Summary, recording: Recording) -> Iterator[str]:
    if not recording.models:
        yield "The program ended, and no sessions were seen."
    elif recording.earlier:
        yield _change_sentence(recording.earlier, recording)
    else:
        yield _time_sentence(recording)
    yield from (loss_sentence(measurement.plan, summary, comparison) for comparison in summary.comparisons)
    if recording.exit_code:
        yield f"The program exited with {recording.exit_code}."


def _other_parts(recording: Recording) -> dict[str, float]:
    """The share of each part of the program that is no call of a model."""
    if recording.sampling_share < _NOTABLE_SHARE:
        return {"loading": recording.load_share, "the rest": recording.rest_share + recording.sampling_share}
    return {
        "loading": recording.load_share,
        "copying inputs": recording.sampling_share,
        "the rest": recording.rest_share,
    }


def _time_table(recording: Recording) -> Table:
    rows = [
        [
            model.name,
            percent(model.share),
            duration(model.run_s) if model.calls else "",
            f"{model.calls:,}",
            duration(model.run_s / model.calls) if model.calls else "",
            duration(model.load_s),
        ]
        for model in recording.models
    ]
    for name, share in _other_parts(recording).items():
        rows.append([name, percent(share), duration(share * recording.wall_s), "", "", ""])
    return Table(["", "share", "time", "calls", "a call", "load"], rows)


def _side_by_side_row(name: str, before_s: float, after_s: float, calls: tuple[str, str] = ("", "")) -> list[str]:
    return [name, duration(before_s), duration(after_s), _speed_text(before_s, after_s), *calls]


def _side_by_side(earlier: Recording, recording: Recording) -> Table:
    before = {model.name: model for model in earlier.models}
    after = {model.name: model for model in recording.models}
    rows = [_side_by_side_row("the program", earlier.wall_s, recording.wall_s)]
    for name in before | after:
        old, new = (side.get(name, RecordedModel(name=name, path="")) for side in (before, after))
        label = new.swapped_label if new.swapped_for else name
        rows.append(_side_by_side_row(label, old.run_s, new.run_s, (f"{old.calls:,}", f"{new.calls:,}")))
    load_s = [run.load_share * run.wall_s for run in (earlier, recording)]
    rest_s = [(1 - run.model_share - run.load_share) * run.wall_s for run in (earlier, recording)]
    rows.append(_side_by_side_row("loading", load_s[0], load_s[1]))
    rows.append(_side_by_side_row("the rest", rest_s[0], rest_s[1]))
    return Table(["", "before", "after", "speed", "calls before", "calls after"], rows)


def _option_words(name: str, value: object) -> list[str]:
    flag = "--provider-option" if name == "provider_options" else f"--{name.replace('_', '-')}"
    if isinstance(value, dict):
        return [word for key, item in value.items() for word in (flag, f"{key}={item}")]
    if isinstance(value, list):
        return [word for item in value for word in (flag, item)]
    return [flag] if value is True else [flag, str(value)]


def _flags(model: RecordedModel) -> list[str]:
    return [word for name, value in model.options.items() for word in _option_words(name, value)]


def _session_table(recording: Recording) -> Table:
    rows = [
        [model.name, f"{model.provider} ({model.runtime_version})", shortened(shlex.join(_flags(model)))]
        for model in recording.models
    ]
    return Table.of_text(["model", "provider", "options"], rows)


def _inputs_text(texts_by_name: dict[str, str]) -> str:
    rows = phrases.with_families({name: [text] for name, text in texts_by_name.items()})
    return phrases.listing([" ".join(row) for row in rows], _INPUTS_LISTED) or "none"


def _ranges_text(shapes: list[dict[str, list[int]]]) -> str:
    texts = {}
    for name in shapes[0]:
        alike = [one[name] for one in shapes if name in one and len(one[name]) == len(shapes[0][name])]
        axes = list(zip(*alike, strict=True))
        texts[name] = shape_range_text(list(map(min, axes)), list(map(max, axes)))
    return _inputs_text(texts)


def _shape_rows(model: RecordedModel, most: int) -> Iterator[list[str]]:
    listed, others = (model.shapes, []) if len(model.shapes) <= most + 1 else (model.shapes[:most], model.shapes[most:])
    for shapes in listed:
        yield [_inputs_text({name: shape_text(shape) for name, shape in shapes.inputs.items()}), f"{shapes.calls:,}"]
    if others:
        text = f"{len(others):,} more: {_ranges_text([shapes.inputs for shapes in others])}"
        yield [text, f"{sum(shapes.calls for shapes in others):,}"]
    if unlisted := model.calls - sum(shapes.calls for shapes in model.shapes):
        yield ["further shapes", f"{unlisted:,}"]


def _shape_table(recording: Recording, most: int) -> Table:
    rows = [
        ["" if place else model.name, *row]
        for model in recording.models
        for place, row in enumerate(_shape_rows(model, most))
    ]
    return Table(["model", "shapes", "calls"], rows, text_columns=(0, 1))


def _facts(recording: Recording) -> Iterator[Fact]:
    samples = sum(model.samples for model in recording.models)
    size = byte_size(sum(model.sample_bytes for model in recording.models))
    yield (
        "Recording",
        f"{recording.folder} holds your real inputs of {plural(samples, 'call')} ({size}), and ortperf.toml. "
        "Only you can read it, and git ignores it",
    )
    for model in recording.models:
        swap = f", swapped for {model.swapped_for}" if model.swapped_for else ""
        yield "Model", shortened(f"{model.name}: {model.path}{swap}")


def _next_commands(recording: Recording) -> list[tuple[str, str]]:
    """For the model that takes most time."""
    model = recording.models[0]
    if not model.samples or any(one.swapped_for for one in recording.models):
        return []
    path = _shell_path(model.path)
    faster = shlex.quote(f"{Path(model.path).stem}.fast.onnx")
    inputs = shlex.quote(os.path.join(recording.folder, model.name))
    flags = " ".join(map(_shell_path, _flags(model)))
    into = shlex.quote(recording.folder)
    lines = [
        f"ortperf optimize {path} --inputs {inputs} {flags} --output {faster}",
        f"ortperf record --into {into} --swap {path}={faster} -- {shortened(shlex.join(recording.command))}",
    ]
    return [(f"To make {model.name} faster, and try that in the program", "\n".join(lines))]


def _shell_path(path: str) -> str:
    """A shell only expands a ~ that is not quoted."""
    short = shortened(path)
    return f"~/{shlex.quote(short[2:])}" if short != path and short.startswith("~/") else shlex.quote(short)


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    recording = summary.recording
    assert recording
    report = Document(shlex.join(recording.command), list(_conclusions(measurement, summary, recording)))
    if not recording.models:
        return report
    differing = [one.case for one in summary.comparisons if has_other_answers(summary, one.case)]
    report.tables = [
        _side_by_side(recording.earlier, recording) if recording.earlier else _time_table(recording),
        *detail_tables(summary, differing, roomy),
        _session_table(recording),
        _shape_table(recording, _SHAPES_ON_PAGE if roomy else _SHAPES_LISTED),
    ]
    report.facts = list(_facts(recording))
    report.code = _next_commands(recording)
    return report


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.recording import time_chart

    assert summary.recording
    runs = {"before": summary.recording.earlier, "after": summary.recording}
    seconds = {
        label: {
            name: share * run.wall_s
            for name, share in ({model.name: model.share for model in run.models} | _other_parts(run)).items()
        }
        for label, run in runs.items()
        if run
    }
    return [time_chart(seconds)]
