"""Runs the original and its candidates on the part of the data that suits the purpose."""

import math
from statistics import fmean
from typing import Literal

from msgspec.structs import replace

from ortperf.analysis.parts import analyse
from ortperf.analysis.rounds import finished_rounds, inspected
from ortperf.errors import ModelError
from ortperf.planning.context import Context
from ortperf.planning.explanation import error_shares, overflows
from ortperf.planning.profiling import profiled_twin
from ortperf.planning.step import Step
from ortperf.remedies.catalog import REMEDIES, Chain, label_of
from ortperf.schema.measurement import Measurement
from ortperf.schema.optimisation import Trial
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case, Study
from ortperf.studies.optimize.candidates import CandidateMaker, Pair
from ortperf.studies.optimize.choices import SMOOTH
from ortperf.studies.optimize.limits import used_share
from ortperf.studies.optimize.search import Layer, Standing, Stop

Purpose = Literal["choosing", "confirming"]

_PROFILED_RUNS = 8
_LEAST_NODE_S = 1e-6  # The profiler's clock counts microseconds.
_LAYERS = ("MatMul", "Gemm", "Conv", "Attention", "LSTM")
_FINDINGS_OF_OUTPUT_PASS = ("sets_checked", "checked_all", "check_error", "outputs", "sets_scored", "scores")


class Judge:
    def __init__(self, context: Context, maker: CandidateMaker) -> None:
        self._context = context
        self._maker = maker
        quality = maker.original.judged.quality
        loses_at_worst = bool(quality and any(task.loses_at_worst for task in quality.tasks.values()))
        self._has_limit_on_worst_set = (
            context.study.min_cosine is not None or context.study.check_outputs or loses_at_worst
        )

    def _left_out(self, purpose: Purpose) -> list[int]:
        """A limit on the worst data set must hold on those for calibrating too, so the choice looks at them."""
        split = self._maker.split
        assert split
        if purpose == "confirming":
            return [*split.calibrating, *split.choosing, *split.unused]
        used = {*split.choosing, *(split.calibrating if self._has_limit_on_worst_set else ())}
        return [index for index in range(self._maker.original.judged.workload.sets) if index not in used]

    def _for_purpose(self, case: Case, purpose: Purpose, is_base: bool) -> Case:
        """Only the Workload's own data sets are split, so the others are all for confirming."""
        quality = self._maker.original.judged.quality
        split = self._maker.split
        if quality is None or case.workload.error:
            return replace(case, quality=None)
        quality = replace(quality, max_loss=None if is_base else self._context.options.quality.max_loss)
        if split is None:
            return replace(case, quality=quality)
        examples = split.confirming_count if quality.examples and purpose == "confirming" else None
        quality = replace(quality, is_asked=True, left_out=self._left_out(purpose), examples=examples)
        workload = case.workload if purpose == "confirming" else replace(case.workload, sampled_from=None)
        return replace(case, quality=quality, workload=workload)

    def _study(self, count: int, purpose: Purpose) -> Study:
        """A limit on the worst data set makes the output pass run them all."""
        pairs = [(0, index) for index in range(1, count)]
        if purpose == "choosing":
            return Study(pairs=pairs)
        return Study(
            pairs=pairs, check_outputs=self._context.study.check_outputs, min_cosine=self._context.study.min_cosine
        )

    def _evaluate(self, cases: list[Case], purpose: Purpose) -> Measurement:
        cases = [self._for_purpose(case, purpose, index == 0) for index, case in enumerate(cases)]
        plan = replace(self._context.plan(cases, interleaved=True), study=self._study(len(cases), purpose))
        return self._context.evaluate(plan)

    def _add_answers(self, step: Step, judged: Measurement) -> None:
        """The timed generations take the answers that their models gave on the texts."""
        for case, rounds, like, (found,) in zip(
            step.plan.cases, step.by_case(), judged.plan.cases, judged.by_case(), strict=True
        ):
            case.quality = like.quality
            for record in [inspected(rounds)] if finished_rounds(rounds) else []:
                for name in _FINDINGS_OF_OUTPUT_PASS:
                    setattr(record, name, getattr(found, name))
                record.set_names = dict(enumerate(like.workload.set_names)) | found.set_names

    def measure(self, pairs: list[Pair], purpose: Purpose, stopping: Stopping) -> Step:
        """Times the Cases in turns, and holds their answers to those of the first."""
        study = self._study(len(pairs), purpose)
        if pairs[0].timed is pairs[0].judged:
            cases = [self._for_purpose(pair.timed, purpose, index == 0) for index, pair in enumerate(pairs)]
            step = self._context.step(cases, stopping, study, interleaved=True)
        else:
            cases = [replace(pair.timed) for pair in pairs]
            step = self._context.step(cases, stopping, study, interleaved=True, outputs="none")
            if not self._context.has_stopped:
                self._add_answers(step, self._evaluate([pair.judged for pair in pairs], purpose))
        recipe = pairs[-1].timed.recipe
        if purpose == "confirming" and recipe and "float16" in recipe.remedies and (rounds := step.by_case()[-1]):
            inspected(rounds).explanation = overflows(self._context, pairs[0].judged, pairs[-1].judged)
        return step

    def _discard_preparations(self, chain: Chain) -> None:
        """A smoothed model is as large as the original, and there is one for each alpha."""
        for end, step in enumerate(chain, 1):
            if step.name == SMOOTH and not any(later.float_layers for later in chain):
                self._maker.remedies.discard(chain[:end])

    def trial(self, chain: Chain) -> Standing:
        """One step of a search. Nothing is timed."""
        trials = self._context.study.search.trials
        try:
            case = self._maker.judged_case(chain)
        except ModelError as error:
            trials.append(Trial(label=label_of(chain), error=str(error)))
            return Standing(math.inf, math.inf)
        self._discard_preparations(chain)
        measurement = self._evaluate([self._maker.original.judged, case], "choosing")
        if self._context.has_stopped:
            raise Stop("the command was stopped")
        measurement.plan.study = replace(self._context.study, pairs=[(0, 1)])
        analysis = analyse(measurement)
        (comparison,) = analysis.comparisons
        rms_error = math.inf if comparison.rms_error is None or comparison.gives_non_finite else comparison.rms_error
        standing = Standing(used_share(analysis, comparison), rms_error)
        quality = analysis.cases[1].quality
        loss = quality.loss.value if quality and quality.loss else None
        cosine, failure = comparison.cosine, analysis.cases[1].error
        trials.append(Trial(label=case.label, loss=loss, cosine=cosine, holds=standing.holds, error=failure))
        return standing

    def _node_times_s(self, case: Case) -> dict[str, tuple[str, float]]:
        """The type and the time of each. Without the runtime's fusions, the nodes keep their names."""
        unfused = replace(case, quality=None, session=replace(case.session, opt_level="none"))
        stopping = replace(self._context.options.stopping, runs=_PROFILED_RUNS, duration=None, rounds=1, warmup_runs=1)
        step = self._context.step([profiled_twin(self._context, unfused, 0)], stopping, outputs="none")
        nodes = [node for replicate in step.replicates for node in replicate.nodes]
        return {node.name: (node.op_type, max(_LEAST_NODE_S, node.total_ns / _PROFILED_RUNS / 1e9)) for node in nodes}

    def layers(self, chain: Chain) -> list[Layer]:
        """The layers of a quantised model, and any other node that adds error."""
        assert self._maker.split
        in_float = self._maker.judged_case(
            tuple(step for step in chain if step.name != SMOOTH and not REMEDIES[step.name].lowers_precision)
        )
        try:
            shares = error_shares(self._context, in_float, self._maker.judged_case(chain), self._maker.split.choosing)
        except ModelError as error:
            raise Stop(f"its layers could not be ranked: {error}") from None
        nodes = self._node_times_s(in_float)
        times_s = {name: time_s for name, (op_type, time_s) in nodes.items() if op_type in _LAYERS or name in shares}
        usual_s = fmean(times_s.values() or [_LEAST_NODE_S])  # For a node that the file does not name.
        return [Layer(name, shares.get(name, 0.0), times_s.get(name, usual_s)) for name in {**times_s, **shares}]
