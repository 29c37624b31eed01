"""Explains why a Case's answers differ from its base's. It gives the search its models, its data and its workers."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ortperf.analysis.quality import answers_differ, quality_of
from ortperf.analysis.rounds import inspected
from ortperf.engine.evaluate import Evaluator
from ortperf.errors import ModelError, RuntimeFailure, writing_scratch
from ortperf.model.load import is_ort_format
from ortperf.model.proto import fed_inputs, pb, port_of, read_model_proto
from ortperf.planning.context import Context
from ortperf.quality.causes import fp16_overflow
from ortperf.quality.culprits.ranking import rank
from ortperf.quality.culprits.search import HIDDEN_DANGERS, Findings, file_diagnoses, find_culprits, find_hidden_dangers
from ortperf.quality.culprits_step import first_phase, first_step_feeds
from ortperf.quality.graphs.network import Network, Unsearchable, name_of
from ortperf.quality.graphs.subject import Subject, Values
from ortperf.runtime.arrays import from_raw, map_arrays, write_arrays
from ortperf.schema.causes import Explanation
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case, ModelFile, Workload
from ortperf.schema.summary import Quality

_LARGEST_MODEL_BYTES = 2 * 10**9
_MOST_SETS = 16
_RANKED_SETS = 6
_GROSS_ERROR = 0.5  # Of an output's largest value.


def _outline(model: ModelFile) -> Network:
    path = Path(model.path)
    if is_ort_format(path):
        raise Unsearchable("only the runtime can read an .ort file. Give the .onnx file")
    return Network(read_model_proto(path), path.parent)


class _Workbench:
    """A scratch folder with one Case's weights, in which the models that are derived from it are run."""

    def __init__(self, context: Context, case: Case) -> None:
        self._context = context
        self._case = case
        self._folder = context.preparer.new_path("search")

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def read_network(self) -> Network:
        if self._case.model.size_bytes > _LARGEST_MODEL_BYTES:
            raise Unsearchable(f"{self._case.label} is larger than 2 GB")
        with writing_scratch(str(self._folder)):
            self._folder.mkdir(exist_ok=True)
            return Network.with_weights_apart(Path(self._case.model.path), self._folder)

    def run(self, model: pb.ModelProto, feeds: Sequence[Values], session: SessionOptions) -> Iterator[Values]:
        model_path = self._folder / self._context.preparer.new_path("probe").with_suffix(".onnx").name
        data_path = model_path.with_suffix(".data")
        with writing_scratch(str(model_path)):
            model_path.write_bytes(model.SerializeToString())
        write_arrays(str(data_path), list(feeds), [port_of(value) for value in fed_inputs(model)])
        probe = replace(
            self._case,
            model=replace(self._case.model, path=str(model_path)),
            session=replace(session, fixed_dims={}, fixed_denotations={}, from_bytes=False),
            workload=Workload(file=str(data_path), sets=len(feeds)),
            only_outputs=[],
        )
        timeout_s = self._context.options.stopping.timeout
        with Evaluator(probe, self._context.start_runner, timeout_s, sharers=2) as evaluator:
            evaluator.load()()
            for outputs in evaluator.outputs(range(len(feeds))):
                yield {name: from_raw(raw) for name, raw in outputs.items()}
        data_path.unlink()


@contextlib.contextmanager
def _subject(context: Context, case: Case, worst_sets: Sequence[int], most_sets: int = _MOST_SETS) -> Iterator[Subject]:
    if case.workload.error:
        raise Unsearchable(case.workload.error)
    sets = map_arrays(case.workload.file)
    results = case.only_outputs
    if script := case.workload.script:
        phase = first_phase(script)
        sets, results = first_step_feeds(script, sets), list(phase.results)
        case = replace(case, model=case.models[phase.model], more_models=[])
    order = dict.fromkeys([*(index for index in worst_sets if 0 <= index < len(sets)), *range(len(sets))])
    with contextlib.closing(_Workbench(context, case)) as bench:
        yield Subject(
            label=case.label,
            outline=_outline(case.model).with_only(results),
            read_network=lambda: bench.read_network().with_only(results),
            session=case.session,
            feeds=[sets[index] for index in list(order)[:most_sets]],
            batch=case.workload.batch,
            runner=bench.run,
        )


def _read_files(base: Case | None, case: Case) -> Findings:
    findings = Findings()
    with findings.attempt(f"The graph of {case.label} was not read"):
        has_graph = base is not None and not is_ort_format(Path(base.model.path))
        base_outline = _outline(base.model) if base and has_graph else None
        for model in case.models:
            if not is_ort_format(Path(model.path)):
                findings.diagnoses += file_diagnoses(base_outline, _outline(model))
    return findings


def explain_from_files(base: Case | None, case: Case) -> Explanation:
    """What the case's graph shows. Nothing is run, so every share is 0."""
    return _read_files(base, case).explanation()


def explain(context: Context, base: Case, case: Case, differs: bool, worst_sets: Sequence[int]) -> Explanation:
    """Nodes are only ranked if the answers differ. What cannot be searched gives a note, and never an error."""
    findings = _read_files(base, case)
    sought = "the nodes that change its answers" if differs else "overflow and saturation"
    with (
        findings.attempt(f"{case.label} was not searched for {sought}"),
        context.budget.off_the_clock(),
        _subject(context, base, worst_sets) as base_subject,
        _subject(context, case, worst_sets) as case_subject,
    ):
        context.watcher.working(f"Checking the number ranges of {case.label}")
        find_hidden_dangers(findings, base_subject, case_subject)
        if differs:
            context.watcher.working(f"Searching {case.label} for the nodes that change its answers")
            is_same_file = base.digests == case.digests
            find_culprits(findings, base_subject, case_subject, is_same_file, context.watcher.working)
            if case.workload.script:
                findings.notes.append(f"Only the first step of {case.label} was searched, with its first state.")
    explanation = findings.explanation()
    if not differs:
        explanation.culprits = [culprit for culprit in explanation.culprits if culprit.finding in HIDDEN_DANGERS]
    return explanation


def error_shares(context: Context, base: Case, case: Case, data_sets: Sequence[int]) -> dict[str, float]:
    """Each node's share of the error that reaches the outputs, on a few of these sets. Raises ModelError."""
    count = min(_RANKED_SETS, len(data_sets))
    try:
        with (
            np.errstate(all="ignore"),
            _subject(context, base, data_sets, count) as first,
            _subject(context, case, data_sets, count) as second,
        ):
            answers = (subject.answers(subject.feeds) for subject in (first, second))
            ranking = rank(first, second, next(answers), next(answers), context.watcher.working)
    except (Unsearchable, RuntimeFailure) as error:
        raise ModelError(str(error).splitlines()[0]) from None
    return {name_of(node): share for node, share in ranking.shares}


def overflows(context: Context, base: Case, case: Case) -> Explanation:
    """Where a float16 copy cannot hold the base's values, on any of the Workload's data sets."""
    findings = Findings()
    with (
        findings.attempt(f"{case.label} was not checked for float16 overflow"),
        _subject(context, base, (), base.workload.sets) as base_subject,
        _subject(context, case, (), base.workload.sets) as case_subject,
    ):
        findings.diagnoses += fp16_overflow.find(base_subject, case_subject)
    return findings.explanation()


def _compared(measurement: Measurement) -> Iterator[tuple[Case, Case, Replicate, Quality | None]]:
    """Each base and Case that ran, with the round that holds the Case's scores."""
    by_case = measurement.by_case()
    for pair in measurement.plan.study.pairs:
        if all(by_case[index] and not any(one.error for one in by_case[index]) for index in pair):
            base, case = (measurement.plan.cases[index] for index in pair)
            base_round, case_round = (inspected(by_case[index]) for index in pair)
            yield base, case, case_round, quality_of(case, case_round, base_round)


def _needs_explaining(case: Case, checked: Replicate, quality: Quality | None) -> bool:
    """Outputs that are far off have a cause, even where these examples happen to keep their answers."""
    differences = [check.from_base for check in checked.outputs if check.from_base]
    is_far_off = quality and not quality.unjudged and any((one.max_scaled or 0) > _GROSS_ERROR for one in differences)
    is_beyond_limit = quality and quality.loss and case.max_loss is not None and quality.loss.value > case.max_loss
    return bool(is_far_off or is_beyond_limit) or answers_differ(quality)


def with_causes_from_files(context: Context, measurement: Measurement) -> Measurement:
    """For the Cases whose answers differ. A study of speed does not wait for a search."""
    with context.keeping_work():
        for base, case, checked, quality in _compared(measurement):
            if _needs_explaining(case, checked, quality):
                checked.explanation = Explanation(causes=explain_from_files(base, case).causes)
    return measurement


def with_culprits(context: Context, measurement: Measurement) -> Measurement:
    """A lone Case gets what its file shows."""
    plan = measurement.plan
    with context.keeping_work():
        for base, case, checked, quality in _compared(measurement) if not context.has_stopped else ():
            worst_sets = [worst.set_index for worst in quality.worst] if quality else []
            checked.explanation = explain(context, base, case, _needs_explaining(case, checked, quality), worst_sets)
        for (index, *others), replicates in ((group, measurement.by_case()[group[0]]) for group in plan.groups):
            if not others and not context.has_stopped and not replicates[0].error:
                replicates[0].explanation = _explain_unpaired(context, plan.cases[0], plan.cases[index])
    return measurement


def _explain_unpaired(context: Context, first: Case, case: Case) -> Explanation:
    """One that differs from the first only in its batch may give other answers for that reason."""
    if case.model.path == first.model.path and (case.workload.batch or 0) > (first.workload.batch or 1):
        found = explain(context, first, case, differs=True, worst_sets=[])
        culprits = [culprit for culprit in found.culprits if culprit.finding == "batch-dependent"]
        return Explanation(
            culprits=culprits, causes=[cause for cause in found.causes if cause.code == "batch-dependent"]
        )
    return Explanation(causes=explain_from_files(None, case).causes)
