"""What a program does with its sessions that costs it time. `record` asks for nothing, so it has no gate."""

from collections.abc import Iterator

from ortperf.analysis.notes import output_order_note
from ortperf.analysis.parts import Analysis, analyse
from ortperf.analysis.rounds import inspected
from ortperf.analysis.summary import summarise
from ortperf.schema.findings import Finding
from ortperf.schema.measurement import Measurement
from ortperf.schema.recording import RecordedModel, Recording
from ortperf.schema.summary import Summary
from ortperf.units import duration, in_words

_MANY_SESSIONS = 3  # For each process.
_SPINNING_ENTRY = "session.intra_op.allow_spinning"
_STOP_ENTRY = "session.force_spinning_stop"
_FINDINGS_ON_ANSWERS = ("answers-differ", "broken-output", "collapsed-output", "non-finite-output")

_UNSEEN_CAUSES = {
    "no-python": "The command started no Python that reads PYTHONPATH. A program in C++ or another language cannot be "
    "recorded, nor can Python with -I, -E or -S.",
    "python": "The program never imported onnxruntime. Calls through the C API, as in sherpa-onnx, cannot be seen.",
    "genai": "The program uses onnxruntime-genai, which calls the runtime from C++. "
    "'ortperf generate' times its models.",
    "runtime": "The program imported onnxruntime, but created no InferenceSession.",
}


def _has_spinning_pool(model: RecordedModel) -> bool:
    config = model.options.get("config", {})
    spins = config.get(_SPINNING_ENTRY) != "0" and config.get(_STOP_ENTRY) != "1"
    return bool(model.calls) and model.options["threads"] != 1 and spins


def _findings(recording: Recording) -> Iterator[Finding]:
    if not recording.models:
        yield Finding(code="no-sessions", message=_UNSEEN_CAUSES[recording.reach])
    for old in recording.unused_swaps:
        loaded = in_words([model.path for model in recording.models])
        yield Finding(
            code="unused-swap", message=f"The program never loaded {old}, so it is not swapped. It loaded {loaded}."
        )
    for model in recording.models:
        if model.sessions >= _MANY_SESSIONS * max(1, model.processes):
            message = (
                f"The program creates a session for {model.name} {model.sessions:,} times, which takes "
                f"{duration(model.load_s)}. Create it once, and keep it."
            )
            yield Finding(code="repeated-sessions", message=message)
    spinning = list(filter(_has_spinning_pool, recording.models))
    if (pools := sum(max(1, model.processes) for model in spinning)) > 1:
        message = (
            f"{pools} sessions ({in_words([model.name for model in spinning])}) each have a pool of threads that spin "
            "after a call, and may take cores from the next. Try the program with "
            f'add_session_config_entry("{_SPINNING_ENTRY}", "0").'
        )
        yield Finding(code="spinning-pools", message=message)


def _order_notes(analysis: Analysis) -> Iterator[str]:
    cases = analysis.plan.cases
    for base, case in analysis.plan.study.pairs:
        checked = [inspected(rounds) for index in (base, case) if (rounds := analysis.replicates[index])]
        if len(checked) == 2 and (note := output_order_note(cases[base], cases[case], *checked)):
            yield note


def conclude(measurement: Measurement) -> Summary:
    recording = measurement.plan.study.recording
    if recording is None:
        raise ValueError("it has no recording")
    analysis = analyse(measurement)
    on_answers = [finding for finding in analysis.findings if finding.code in _FINDINGS_ON_ANSWERS]
    analysis = analysis._replace(
        findings=[*on_answers, *_findings(recording)], notes=[*_order_notes(analysis), *recording.notes]
    )
    return summarise(analysis, [], recording=recording)
