"""Makes a recording from the hook's log: a folder of data sets for each model, a suite, and the shares of the time."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import tomli_w

from ortperf.recording.collect import Collected, ModelUse
from ortperf.recording.folder import SUITE_FILE, RecordingFolder
from ortperf.recording.hook.model_files import kept_link
from ortperf.recording.options import keywords_of, settings_left_out
from ortperf.recording.program import Ending
from ortperf.schema import limits
from ortperf.schema.recording import RecordedModel, RecordedShapes, Recording
from ortperf.units import byte_size, in_words

_SUITE_HEAD = "# The models that the program called, with its options and a sample of its inputs.\n"
_NS = 1e9


def _free_name(path: str, folder: RecordingFolder, taken: Sequence[str]) -> str:
    stem = Path(path).stem.lstrip(".") or "model"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if folder.is_free(name) and name.lower() not in map(str.lower, taken))


def _lasting_path(path: str, folder: RecordingFolder) -> str:
    """A model that came as bytes, or whose temporary file is gone, joins the recording."""
    link = Path(kept_link(str(folder.log_folder), path))
    if Path(path).parent == folder.log_folder:
        return os.path.abspath(folder.take(Path(path), Path(path).name))
    if os.path.exists(path) or not link.exists():
        return path
    name = _free_name(path, folder, [])
    suffix = Path(path).suffix or ".onnx"
    return os.path.abspath(folder.take(link, f"{name}-{link.name[-8:]}{suffix}"))


def _model(use: ModelUse, name: str, path: str, folder: RecordingFolder, most_calls: int) -> RecordedModel:
    sample = use.fair_sample(most_calls, limits.PREPARED_BYTES)
    files = [folder.take(call.file, f"{name}/{place:04}{call.file.suffix}") for place, call in enumerate(sample, 1)]
    return RecordedModel(
        name=name,
        path=path,
        swapped_for=use.session.swapped_for,
        calls=use.calls,
        run_s=use.run_ns / _NS,
        load_s=use.load_ns / _NS,
        options=keywords_of(use.session),
        provider=next(iter(use.session.used_providers)),
        runtime_version=use.session.runtime_version,
        shapes=[
            RecordedShapes(inputs=json.loads(key), calls=calls) for key, calls in use.calls_by_shapes.most_common()
        ],
        sessions=use.sessions,
        processes=use.processes,
        samples=len(files),
        sample_bytes=sum(file.stat().st_size for file in files),
    )


def _notes(use: ModelUse, model: RecordedModel, most_calls: int) -> Iterator[str]:
    if not os.path.exists(model.path):
        yield f"{model.path} is gone, so {SUITE_FILE} leaves it out."
    elif left_out := settings_left_out(use.session):
        yield f"The program's {model.name} also has {in_words(left_out)}, which {SUITE_FILE} cannot repeat."
    if model.samples < min(model.calls, most_calls):
        limit = byte_size(limits.PREPARED_BYTES)
        yield f"Only {model.samples:,} calls of {model.name} are kept. The inputs of one model may take {limit}."


def _benchmark(model: RecordedModel, folder: RecordingFolder) -> dict[str, object]:
    path = Path(model.swapped_for or model.path)
    is_inside = path.parent == Path(os.path.abspath(folder.path))
    inputs = {"inputs": model.name} if model.samples else {}
    return {"name": model.name, "model": path.name if is_inside else str(path), **inputs, **model.options}


def _write_suite(models: Sequence[RecordedModel], folder: RecordingFolder) -> None:
    """Each entry is written by itself, since the library would put short ones on one line."""
    text = _SUITE_HEAD
    for model in models:
        if os.path.exists(model.path) and model.calls:
            entry = tomli_w.dumps({"benchmark": _benchmark(model, folder)})
            text += "\n" + entry.replace("[benchmark]", "[[benchmark]]", 1)
    draft = folder.log_folder / SUITE_FILE
    draft.write_text(text, encoding="utf-8", errors="replace")
    folder.take(draft, SUITE_FILE)


def _divide_time(recording: Recording, collected: Collected) -> None:
    """Threads that call at once share the time in which any did. Processes cannot be lined up, so theirs is summed."""
    work_s = sum(model.run_s + model.load_s for model in recording.models)
    busy_s = min(work_s, collected.busy_ns / _NS)
    sampling_s = collected.sampling_ns / _NS
    whole_s = max(recording.wall_s, busy_s + sampling_s)
    share_of_second = busy_s / work_s / whole_s
    for model in recording.models:
        model.share = model.run_s * share_of_second
    recording.load_share = sum(model.load_s for model in recording.models) * share_of_second
    recording.sampling_share = sampling_s / whole_s
    recording.rest_share = max(0.0, 1 - (busy_s + sampling_s) / whole_s)


def assemble(
    collected: Collected, command: Sequence[str], ending: Ending, folder: RecordingFolder, most_calls: int
) -> Recording:
    """If no session was seen, the folder keeps what it had."""
    recording = Recording(
        command=list(command),
        folder=str(folder.path),
        wall_s=ending.wall_s,
        exit_code=ending.exit_code,
        reach=collected.reach,
        notes=list(dict.fromkeys(collected.notes)),
    )
    if not collected.uses:
        return recording
    uses = list(collected.uses.values())
    folder.clear(keeping={use.session.path for use in uses})
    paths = {path: _lasting_path(path, folder) for path in dict.fromkeys(use.session.path for use in uses)}
    for use in sorted(uses, key=lambda use: not use.calls):  # Of two with one file name, the first loaded gets it.
        name = _free_name(use.session.path, folder, [model.name for model in recording.models])
        recording.models.append(_model(use, name, paths[use.session.path], folder, most_calls))
        recording.notes += _notes(use, recording.models[-1], most_calls)
    _write_suite(recording.models, folder)
    recording.models.sort(key=lambda model: -model.run_s)
    _divide_time(recording, collected)
    if sum(model.processes for model in recording.models) > len(recording.models):
        recording.notes.append("The times of several processes are summed. Where they overlapped, a share is too high.")
    folder.finish(recording)
    return recording
