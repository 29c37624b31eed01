"""Explains why a Case's answers differ from its base's."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ortperf.analysis.quality import answers_differ, quality_of
from ortperf.analysis.rounds import inspected
from ortperf.errors import ModelError, RuntimeFailure
from ortperf.model.load import is_ort_format
from ortperf.planning.context import Context
from ortperf.planning.subjects import outline_of, subject_of
from ortperf.quality.causes import fp16_overflow
from ortperf.quality.culprits.ranking import rank
from ortperf.quality.culprits.search import HIDDEN_DANGERS, Findings, file_diagnoses, find_culprits, find_hidden_dangers
from ortperf.quality.graphs.network import Unsearchable, name_of
from ortperf.schema.case_summary import Quality
from ortperf.schema.causes import Explanation
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.plan import Case

_RANKED_SETS = 6
_GROSS_ERROR = 0.5  # Of an output's largest value.


def _read_files(base: Case | None, case: Case) -> Findings:
    findings = Findings()
    with findings.attempt(f"The graph of {case.label} was not read"):
        has_graph = base is not None and not is_ort_format(Path(base.model.path))
        base_outline = outline_of(base.model) if base and has_graph else None
        for model in case.models:
            if not is_ort_format(Path(model.path)):
                findings.diagnoses += file_diagnoses(base_outline, outline_of(model))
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
        subject_of(context, base, worst_sets) as base_subject,
        subject_of(context, case, worst_sets) as case_subject,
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
            subject_of(context, base, data_sets, count) as first,
            subject_of(context, case, data_sets, count) as second,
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
        subject_of(context, base, (), base.workload.sets) as base_subject,
        subject_of(context, case, (), base.workload.sets) as case_subject,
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
            is_alone = not others and not any(index in pair for pair in plan.study.pairs)
            if is_alone and not context.has_stopped and not replicates[0].error:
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
