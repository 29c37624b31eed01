"""Runs a program with the hook, keeps the recording, and judges the models that were swapped."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from ortperf.errors import OrtperfError, UsageError
from ortperf.planning.cases import case_specs, cases_on_shared_inputs
from ortperf.planning.context import Context, merged
from ortperf.planning.options import Options
from ortperf.planning.paired import paired_plan
from ortperf.recording.assembly import assemble
from ortperf.recording.collect import collect
from ortperf.recording.folder import SWAPPED_FOLDER, RecordingFolder
from ortperf.recording.program import Program, run_program
from ortperf.recording.swaps import read_swaps, unused_swaps
from ortperf.schema import limits
from ortperf.schema.aliases import PathLike
from ortperf.schema.keywords import RecordKeywords
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan, Study
from ortperf.schema.recording import RecordedModel, Recording
from ortperf.schema.secrets import recording_without_secrets, without_secrets
from ortperf.studies.call import run_study
from ortperf.studies.catalog import ACCURACY, RECORD
from ortperf.studies.request import read_options
from ortperf.studies.result import Result
from ortperf.version import VERSION


def record(*command: PathLike | Sequence[PathLike], **options: Unpack[RecordKeywords]) -> Result:
    """Runs a Python program unchanged: `record(["python", "app.py"]).summary.recording`.

    A program that fails raises nothing. `exit_code` is its own.
    """
    words = [word for item in command for word in ([item] if isinstance(item, str | os.PathLike) else item)]
    return record_program(Program(list(map(os.fsdecode, words)), os.environ), options)


def _earlier_run(held: Recording | None, recording: Recording) -> Recording | None:
    is_same = held is not None and held.command == recording.command
    if not is_same:
        recording.notes.append("To see the times side by side, first record this same command without --swap.")
    return held if is_same else None


def _record(program: Program, options: Options) -> Recording:
    """A run with --swap goes into a folder inside the recording, which stays as it is."""
    asked = options.recording
    swaps = read_swaps(asked.swap)
    settings = {"seed": options.inputs.seed, "most_calls": asked.sample, "most_bytes": limits.PREPARED_BYTES}
    with contextlib.ExitStack() as cleanup:
        folder = outer = RecordingFolder(Path(asked.into))
        cleanup.enter_context(outer.opened())
        if swaps:
            folder = RecordingFolder(outer.path / SWAPPED_FOLDER)
            cleanup.enter_context(folder.opened())
        cleanup.enter_context(folder.logging())
        ending = run_program(program, folder.log_folder, settings | {"swaps": swaps})
        recording = assemble(collect(folder.log_folder), program.command, ending, folder, asked.sample)
    if swaps and recording.models:
        recording.earlier = _earlier_run(outer.recording, recording)
        recording.unused_swaps = unused_swaps(swaps, [model.path for model in recording.models])
    return recording


def _judge_pair(context: Context) -> Measurement:
    context.options.quality.is_the_answer = True
    cases = cases_on_shared_inputs(context.preparer, case_specs(context.models, context.options))
    return context.evaluate(paired_plan(context, cases))


def _judge_swap(model: RecordedModel, recording: Recording) -> Measurement:
    """Both files answer the calls that were sampled."""
    keywords = model.options | {"inputs": os.path.join(recording.folder, model.name)}
    judged = run_study(ACCURACY, [model.path, model.swapped_for], keywords, measure_study=_judge_pair)
    old, new = judged.plan.cases
    old.label, new.label = model.name, model.swapped_label
    return judged


def _judge_swaps(recording: Recording, study: Study) -> Measurement:
    judged = []
    for model in recording.models:
        if model.swapped_for and model.samples and not study.interrupted:
            try:
                judged.append(_judge_swap(model, recording))
            except OrtperfError as error:
                recording.notes.append(f"The answers of {model.name} could not be compared: {error}")
            except KeyboardInterrupt:
                study.interrupted = True
    if not judged:
        return Measurement(plan=Plan(cases=[], groups=[], study=study), replicates=[])
    study.pairs = [(2 * place, 2 * place + 1) for place, part in enumerate(judged) if part.plan.study.pairs]
    return merged(judged, judged[0].plan.stopping, study)


def record_program(program: Program, keywords: Mapping[str, object]) -> Result:
    options = read_options(RECORD, keywords)
    if not program.command:
        raise UsageError("Give the program to run, as in: ortperf record -- python app.py")
    study = Study(
        kind=RECORD.name,
        ortperf_version=VERSION,
        started_at=datetime.now(UTC).isoformat(timespec="seconds"),
        notes=options.notes,
    )
    recording = _record(program, options)
    measurement = _judge_swaps(recording, study)
    shown = recording_without_secrets(recording)
    flags = [word for option, value in options.given_values() for word in option.flags(value)]
    measurement.plan.study = replace(
        study,
        recording=shown,
        command=["ortperf", RECORD.name, *flags, "--", *shown.command],
        named_models=[path for model in recording.models for path in (model.path, model.swapped_for) if path],
        named_data=[word for word in shown.command if os.path.isfile(word)],
    )
    return Result.of(without_secrets(measurement))
