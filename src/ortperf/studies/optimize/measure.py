"""Which is the fastest copy of a model that is still right? A diagnosis, rewrites, a search, and a confirmation."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from ortperf.engine.watcher import Watcher
from ortperf.errors import MissingExtra, ResultFileError, UsageError, unknown_name
from ortperf.model.load import is_ort_format
from ortperf.planning.context import Context
from ortperf.planning.profiling import diagnose
from ortperf.remedies.catalog import REMEDIES, Chain, chain_of, in_order, label_of
from ortperf.remedies.context import DoesNotApply
from ortperf.schema.aliases import ModelSource
from ortperf.schema.keywords import OptimizeKeywords
from ortperf.schema.measurement import Measurement
from ortperf.schema.options import Stopping
from ortperf.studies.call import run_study
from ortperf.studies.catalog import OPTIMIZE
from ortperf.studies.optimize.candidates import CandidateMaker, Pair
from ortperf.studies.optimize.choices import MIXED, Choices, check_named, choices_for, named_choices
from ortperf.studies.optimize.judging import Judge
from ortperf.studies.optimize.limits import has_limit
from ortperf.studies.optimize.ranking import judge_candidates, other_gain, ranked_candidates
from ortperf.studies.optimize.record import Record, as_copy_of_original
from ortperf.studies.optimize.saving import reserve_output, save_winner
from ortperf.studies.optimize.search import Search, Standing, Stop
from ortperf.studies.optimize.split import shortage
from ortperf.studies.result import Result
from ortperf.units import plural

# Without a time limit, a stage gets the first of these, and the second if a slow model needs it for three rounds.
_SCREENING_S_FOR_A_CASE = (2.0, 15.0)
_CONFIRMING_S = (15.0, 600.0)
# With one, each is a share of the time that is left when its stage begins.
_REWRITING_SHARE = 0.3
_SEARCHING_SHARE = 0.55
_SCREENING_SHARE = 0.2
_CONFIRMING_SHARE = 0.7
_SHORTEST_STAGE_S = 1.0

_SCREENING_PRECISION = 0.03
_GAIN_WORTH_KEEPING = 0.97  # A rewrite's ratio, or a quantiser's, against the best without it.
_MOST_UNCONFIRMED = 2  # The leaders that may turn out to be no faster.
_FOR_ANY_MODEL = ("simplify", "fuse-transformer", "fold")  # They match no known cause, and mostly gain nothing.
_NEVER_COMBINED = "optimised-graph"  # No tool can read what it writes.


def optimize(model: ModelSource, *, watcher: Watcher | None = None, **options: Unpack[OptimizeKeywords]) -> Result:
    """Finds the fastest copy within a limit: `optimize("m.onnx", inputs="data/", max_loss="1%", output="faster.onnx")`.

    `summary.best` is the Case to use: the original (0), unless a candidate was confirmed to be better.
    """
    return run_study(OPTIMIZE, [model], options, watcher)


def _check_request(context: Context) -> None:
    options = context.options.study
    for name in set(options.allow) - set(REMEDIES):
        raise unknown_name("remedy", name, [name for name, remedy in REMEDIES.items() if remedy.restriction])
    choosable = [name for name in REMEDIES if name != "only-output"]
    for name in set(options.remedies) - set(choosable):
        raise unknown_name("remedy", name, choosable)
    check_named(options.remedies)
    if not all(map(find_spec, ("onnxslim", "onnxscript", "onnxruntime"))):
        raise MissingExtra("Optimising, besides the package onnxruntime or onnxruntime-gpu,", "optimize")
    (model,) = context.models
    if is_ort_format(Path(model.file.path)):
        raise UsageError("An .ort file cannot be changed. Optimise the .onnx file that it was made from.")
    outputs = [port.name for port in model.outputs]
    for name in set(options.only_outputs) - set(outputs):
        raise unknown_name("output", name, outputs)
    if options.only_outputs:
        context.options.quality.task |= {name: "ignore" for name in outputs if name not in options.only_outputs}
    if options.output:
        reserve_output(context, Path(options.output))
    if options.keep:
        try:
            Path(options.keep).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ResultFileError(f"--keep {options.keep} cannot be made a folder: {error.strerror}.") from None


class _Optimiser:
    def __init__(self, context: Context, maker: CandidateMaker, record: Record) -> None:
        self._context = context
        self._maker = maker
        self._record = record
        self._judge = Judge(context, maker)
        self._candidates: dict[Chain, Pair] = {}  # In the order of their Cases, which follow the original.
        self._end_s = float("inf")  # Of the present stage, on the clock of the time limit.

    def _begin_stage(self, share_of_left: float) -> None:
        budget = self._context.budget
        if not budget.is_default:
            self._end_s = budget.spent_s + share_of_left * budget.left_s

    @property
    def _is_out_of_time(self) -> bool:
        return self._context.budget.spent_s > self._end_s

    def _stopping(self, share_of_left: float, usual_s: float, longest_s: float) -> Stopping:
        if self._context.budget.is_default:
            return replace(self._context.options.stopping, max_time=usual_s, stretch_to=longest_s)
        return self._context.budget.share(share_of_left, _SHORTEST_STAGE_S)

    def _number_of(self, chain: Chain) -> int:
        return 1 + list(self._candidates).index(chain)

    def _make(self, chains: Iterable[Chain]) -> list[Pair]:
        """Only new ones, whose files differ from the others. The first is made even if time is short."""
        study = self._context.study
        made: list[Pair] = []
        for chain in [chain for chain in dict.fromkeys(chains) if chain and chain not in self._candidates]:
            if made and self._is_out_of_time:
                study.untried.append(label_of(chain))
                continue
            try:
                pair = self._maker.candidate(chain)
            except DoesNotApply as refusal:
                study.search.not_applicable.append(refusal.remedy)
                continue
            earlier = [one.timed.digests for one in (self._maker.original, *self._candidates.values())]
            if pair.timed.workload.error or pair.timed.digests not in earlier:
                self._candidates[chain] = pair
                made.append(pair)
            elif pair.timed.digests == earlier[0]:
                study.search.not_applicable.append(chain[-1].name)
        return made

    def _screen(self, chains: Iterable[Chain]) -> None:
        pairs = [] if self._context.has_stopped else self._make(chains)
        if not pairs:
            return
        original = self._maker.original
        pairs.insert(0, as_copy_of_original(original) if self._record.has_screening else original)
        stopping = self._stopping(_SCREENING_SHARE, *(len(pairs) * seconds for seconds in _SCREENING_S_FOR_A_CASE))
        self._record.add(self._judge.measure(pairs, "choosing", replace(stopping, precision=_SCREENING_PRECISION)))

    def _combinations(self, repairs: Chain, chains: list[Chain]) -> tuple[Chain, Chain]:
        """The allowed rewrites that are shown to be faster than the repairs alone, and then also those that may be.

        A short screening on a noisy machine can miss a small gain, which the combination then shows.
        """
        analysis = self._record.analysis()
        judged = judge_candidates(analysis)
        by_chain = {chain: judged.get(self._number_of(chain)) for chain in self._candidates}
        repaired = by_chain.get(repairs)
        bar = repaired.screening.ratio.value if repaired and repaired.screening.ratio else 1
        shown, likely = [repairs], [repairs]
        for chain in chains:
            candidate = by_chain.get(chain)
            ratio = candidate.screening.ratio if candidate and not candidate.obstacle else None
            if not candidate or not ratio or chain[-1].name == _NEVER_COMBINED:
                continue
            is_faster = ratio.value < _GAIN_WORTH_KEEPING * bar and (ratio.high or 0) < bar
            if is_faster or other_gain(candidate.screening, analysis):
                shown.append(chain)
            elif (ratio.low or 0) < _GAIN_WORTH_KEEPING * bar and chain[-1].name not in _FOR_ANY_MODEL:
                likely.append(chain)
        return in_order(*shown), in_order(*shown, *likely)

    def _trial(self, chain: Chain) -> Standing:
        if self._is_out_of_time:
            self._context.study.untried.append(label_of(chain))
            raise Stop("--max-time ran out")
        return self._judge.trial(chain)

    def _searches(self, quantised: list[Chain], choices: Choices) -> list[Search]:
        """For the quantisers that are faster than anything which may win so far, and may be made to hold."""
        record = self._context.study.search
        judged = judge_candidates(self._record.analysis())
        ratios = {index: one.screening.ratio.value for index, one in judged.items() if one.screening.ratio}
        searches = []
        for chain in [chain for chain in quantised if chain[-1].name in MIXED and chain in self._candidates]:
            number = self._number_of(chain)
            obstacle = judged[number].obstacle if number in ratios else None
            if number not in ratios or (obstacle and obstacle.kind not in ("limit", "broken")):
                continue
            rivals = [
                ratio for index, ratio in ratios.items() if not judged[index].is_lossy and not judged[index].obstacle
            ]
            if ratios[number] < _GAIN_WORTH_KEEPING * min([1, *rivals]):
                searches.append(Search(chain, choices.refinements, self._trial, self._judge.layers))
            else:
                record.stop_reasons[chain[-1].name] = "it gains no speed here"
        return searches

    def _go_on(self, searches: list[Search]) -> None:
        self._begin_stage(_SEARCHING_SHARE)
        chains = []
        for search in searches:
            chains += search.next_candidates()
            self._context.study.search.stop_reasons[search.quantiser] = search.stop_reason
        self._end_s = float("inf")  # They have been made already.
        self._screen(chains)

    def _confirm(self, searches: list[Search]) -> None:
        """In fresh processes and on unseen data, since the best of many candidates owes part of its lead to luck."""
        tries_left = _MOST_UNCONFIRMED
        while tries_left and not self._context.has_stopped and (leaders := ranked_candidates(self._record.analysis())):
            chain, pair = list(self._candidates.items())[leaders[0] - 1]
            again = Pair(*(replace(case, role="confirming", helps=leaders[0]) for case in pair))
            stopping = self._stopping(_CONFIRMING_SHARE, *_CONFIRMING_S)
            step = self._judge.measure([as_copy_of_original(self._maker.original), again], "confirming", stopping)
            self._record.add(step)
            candidate = judge_candidates(self._record.analysis())[leaders[0]]
            if candidate.is_confirmed or not candidate.confirmation:
                return
            if candidate.obstacle:
                self._go_on([search for search in searches if chain in search.standings])
            else:
                tries_left -= 1

    def run(self, choices: Choices) -> None:
        original = self._maker.original.judged
        asked = chain_of("only-output") if original.only_outputs else ()
        repairs = in_order(asked, choices.exact_repairs)
        rewritten = [in_order(repairs, chain) for chain in (choices.repairs, *choices.rewrites)]
        self._begin_stage(_REWRITING_SHARE)
        self._screen([repairs, *rewritten])
        kept, likely = self._combinations(repairs, rewritten)
        quantised = [in_order(kept, choices.repairs, chain) for chain in choices.quantisers]
        self._begin_stage(_REWRITING_SHARE)
        self._screen([kept, likely, *quantised])
        is_limited = has_limit(original, self._context.study) or self._context.options.quality.max_loss is not None
        searches = self._searches(quantised, choices) if is_limited and not self._context.has_stopped else []
        self._go_on(searches)
        self._confirm(searches)


def _improve(context: Context, maker: CandidateMaker, record: Record) -> None:
    symptoms = maker.begin(record.diagnosis.summary)
    named = context.options.study.remedies
    _Optimiser(context, maker, record).run(named_choices(named) if named else choices_for(symptoms))
    result = Result.of(record.measurement())
    if result.summary.best and context.options.study.output and not context.has_stopped:
        save_winner(context, maker.model, result.plan.cases[result.summary.best], maker.samples_file)


def measure_study(context: Context) -> Measurement:
    _check_request(context)
    study = context.study
    study.min_cosine = context.options.study.min_cosine
    study.allow = context.options.study.allow
    maker = CandidateMaker(context)
    study.search.split = maker.split.counts if maker.split else None
    study.search.data_shortage = shortage(maker.original.judged.workload, maker.split, context.options.quality.max_loss)
    record = Record(context, diagnose(context, replace(maker.original.timed, quality=None)))
    if not record.diagnosis.failed and not context.has_stopped:
        with context.keeping_work():
            _improve(context, maker, record)
    if study.untried:
        count = plural(len(study.untried), "more candidate")
        study.notes.append(f"There was no time for {count}: {', '.join(study.untried)}. Leave out --max-time.")
    context.budget.change_default(context.budget.spent_s)  # Advice to take longer starts from the time that this took.
    return record.measurement()
