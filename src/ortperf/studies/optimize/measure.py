"""Why is a model slow, and which remedy makes it faster? A diagnosis, candidates in pairs, and a confirmation."""

from importlib.util import find_spec
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from ortperf.analysis.parts import analyse
from ortperf.analysis.rounds import ROUNDS_FOR_OWN_SPREAD, timed_rounds
from ortperf.engine.output_pass import Coverage
from ortperf.engine.watcher import Watcher
from ortperf.errors import MissingExtra, ResultFileError, UsageError, unknown_name
from ortperf.files import copy_atomically
from ortperf.model.config import files_left_behind
from ortperf.model.load import is_ort_format
from ortperf.model.save import save_model_as
from ortperf.planning.context import Context
from ortperf.planning.profiling import diagnose
from ortperf.planning.step import Step
from ortperf.remedies.catalog import REMEDIES
from ortperf.schema.aliases import ModelSource
from ortperf.schema.keywords import OptimizeKeywords
from ortperf.schema.measurement import Measurement
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case, Study
from ortperf.studies.call import run_study
from ortperf.studies.catalog import OPTIMIZE
from ortperf.studies.optimize.candidates import CandidateMaker, holds_samples, samples_beside
from ortperf.studies.optimize.ranking import ranked_candidates
from ortperf.studies.result import Result
from ortperf.units import byte_size, in_words

# Each is a share of the time that is left when its stage begins.
_MAKING_SHARE = 0.5
_SCREENING_SHARE = 0.45
_CONFIRMING_SHARE = 0.7  # The rest is for the runner-up, if the leader is not borne out.
_MOST_CONFIRMED = 2
_SCREENING_PRECISION = 0.03
_SHORTEST_STAGE_S = 1.0
# The default time limit is enough for a model of this size. Loading and quantising a larger one take longer in step.
_USUAL_SIZE_BYTES = 200_000_000
_LONGEST_DEFAULT_S = 600


def optimize(model: ModelSource, *, watcher: Watcher | None = None, **options: Unpack[OptimizeKeywords]) -> Result:
    """Diagnoses a model, and makes and measures remedies: `optimize("m.onnx", min_cosine=0.99, output="faster.onnx")`.

    `summary.best` is the Case to use: the original (0), unless a candidate was confirmed to be better.
    """
    return run_study(OPTIMIZE, [model], options, watcher)


def _check_request(context: Context) -> None:
    options = context.options.study
    for name in options.allow:
        if name not in REMEDIES:
            raise unknown_name("remedy", name, [name for name, remedy in REMEDIES.items() if remedy.restriction])
    if not find_spec("onnxslim") or not find_spec("onnxruntime"):
        raise MissingExtra("Optimising, besides the package onnxruntime or onnxruntime-gpu,", "optimize")
    (model,) = context.models
    if is_ort_format(Path(model.file.path)):
        raise UsageError("An .ort file cannot be changed. Optimise the .onnx file that it was made from.")
    if options.output:
        output = Path(options.output)
        if output.suffix.lower() != ".onnx":
            raise UsageError(f"--output names the new model, so it must end in .onnx, which {output} does not.")
        context.guard.protect_read(model.file.files)
        context.guard.reserve("--output", output, is_model=True)
        samples = samples_beside(output)
        context.guard.reserve("the calibration samples of --output", samples)
        if samples.exists() and not holds_samples(samples):
            raise ResultFileError(
                f"Saving {output} may overwrite {samples}, which ortperf did not write. Choose another name."
            )


def _fit_default_time_to_size(context: Context) -> None:
    budget = context.budget
    size_bytes = context.models[0].file.size_bytes
    if budget.is_default and size_bytes > _USUAL_SIZE_BYTES:
        budget.change_default(min(budget.limit_s * size_bytes / _USUAL_SIZE_BYTES, _LONGEST_DEFAULT_S))
        context.study.notes.append(
            f"For a model of {byte_size(size_bytes)}, the default time limit is {budget.limit_s:.0f} s. "
            "--max-time sets another."
        )


class _Optimiser:
    """The Result has the original and its candidates first, and then the Cases that only helped to judge them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._steps: list[Step] = []

    def _compare_with_first(self, cases: list[Case], stopping: Stopping, outputs: Coverage) -> Step:
        context = self._context
        pairs = [(0, index) for index in range(1, len(cases))]
        study = Study(pairs=pairs, check_outputs=context.study.check_outputs, min_cosine=context.study.min_cosine)
        return context.step(cases, stopping, study, interleaved=True, outputs=outputs)

    def _least_confirming_s(self) -> float:
        """A default limit stretches so that a slow model gets the rounds that an interval needs."""
        if not self._context.budget.is_default:
            return _SHORTEST_STAGE_S
        screening = self._steps[0]
        first_round = [replicate for replicate in timed_rounds(screening.replicates) if replicate.round == 0]
        pair_s = 2 * first_round[0].round_ns / 1e9 / len(first_round)
        return max(_SHORTEST_STAGE_S, (ROUNDS_FOR_OWN_SPREAD + 1) * pair_s)  # The estimate is rough: one is spare.

    def _result(self) -> Result:
        measurement = self._context.merge(self._steps)
        cases = measurement.plan.cases
        pairs = [(0, index) for index, case in enumerate(cases) if case.recipe and case.is_main]
        pairs += [(index - 1, index) for index, case in enumerate(cases) if case.role == "confirming"]
        self._context.study.pairs = pairs
        return Result.of(measurement)

    def _confirm(self, maker: CandidateMaker) -> None:
        """In fresh processes, since the best of many candidates owes part of its lead to luck.

        It uses all the data sets, since any of them may be the one whose cosine is too low. A candidate that this
        rules out for its outputs makes room for the next.
        """
        screened = self._result()
        cases = screened.plan.cases
        leaders = ranked_candidates(analyse(screened))
        tries_left = _MOST_CONFIRMED
        for index in leaders:
            if self._context.has_stopped or not tries_left:
                return
            original = replace(maker.on_all_data(cases[0]), role="unchanged", helps=0)
            candidate = replace(maker.on_all_data(cases[index]), role="confirming", helps=index)
            has_runner_up = tries_left > 1 and index != leaders[-1]
            stopping = self._context.budget.share(_CONFIRMING_SHARE if has_runner_up else 1, self._least_confirming_s())
            self._steps.append(self._compare_with_first([original, candidate], stopping, "asked"))
            summary = self._result().summary
            if summary.best:
                return
            tries_left -= not summary.cases[index].obstacle

    def _improve(self, maker: CandidateMaker, original: Case, diagnosis: Step) -> None:
        context = self._context
        candidates = maker.candidates(original, diagnosis.summary, _MAKING_SHARE * context.budget.left_s)
        stopping = replace(context.budget.share(_SCREENING_SHARE, _SHORTEST_STAGE_S), precision=_SCREENING_PRECISION)
        screening = self._compare_with_first([original, *candidates], stopping, "sample")
        if not screening.replicates:
            return
        self._steps = [screening, _helpers_of(diagnosis)]
        self._confirm(maker)
        result = self._result()
        if result.summary.best and context.options.study.output and not context.has_stopped:
            _save(context, original, result.plan.cases[result.summary.best], maker)

    def run(self) -> Measurement:
        context = self._context
        maker = CandidateMaker(context)
        original = maker.original()
        diagnosis = diagnose(context, original)
        self._steps = [diagnosis]
        if not diagnosis.failed and not context.has_stopped:
            with context.keeping_work():
                self._improve(maker, original, diagnosis)
        return self._result()


def _helpers_of(diagnosis: Step) -> Step:
    """Without the original, which is measured again beside its candidates."""
    plan = replace(diagnosis.plan, cases=diagnosis.plan.cases[1:], groups=[], study=Study())
    replicates = [replace(replicate, case=replicate.case - 1) for replicate in diagnosis.replicates if replicate.case]
    return Step(plan=plan, replicates=replicates)


def _save(context: Context, original: Case, winner: Case, maker: CandidateMaker) -> None:
    output = Path(context.options.study.output or "")
    assert winner.recipe
    study = context.study
    context.guard.refuse(output)
    study.written_beside = save_model_as(winner.model, output)
    study.written = str(output)
    context.guard.protect(models=[study.written])
    if "int8-static" in winner.recipe.remedies:
        context.guard.refuse(maker.saved_samples)
        copy_atomically(maker.samples_file, maker.saved_samples)
        study.written_beside.append(maker.saved_samples.name)
    if names := files_left_behind(Path(original.model.path).parent, output.absolute().parent):
        study.notes.append(
            f"Copy {in_words(names)} from the original's folder to that of {output}. "
            "Without them, its inputs are sized and prepared differently."
        )


def measure_study(context: Context) -> Measurement:
    _check_request(context)
    _fit_default_time_to_size(context)
    context.study.min_cosine = context.options.study.min_cosine
    context.study.allow = context.options.study.allow
    return _Optimiser(context).run()
