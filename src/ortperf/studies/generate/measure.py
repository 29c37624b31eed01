"""How long until the first token, and how fast do the others come?"""

import math
from collections.abc import Sequence
from typing import Unpack

from ortperf.engine.watcher import Watcher
from ortperf.errors import UsageError
from ortperf.inputs.decoders.prompts import tokenizer_of
from ortperf.inputs.tokenizer import can_tokenise
from ortperf.model.config import TOKENIZER
from ortperf.planning.context import Context
from ortperf.planning.explanation import with_causes_from_files
from ortperf.planning.generations import GenerationMaker
from ortperf.planning.options import Options
from ortperf.planning.paired import check_case_count, paired_plan
from ortperf.planning.rates import has_rates, objective_to_search, plan_at_rates, search_rate
from ortperf.schema.aliases import ModelSource, Vary
from ortperf.schema.keywords import GenerateKeywords
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Case
from ortperf.stats.quantiles import samples_needed
from ortperf.studies.call import run_study
from ortperf.studies.catalog import GENERATE
from ortperf.studies.result import Result
from ortperf.units import duration

_USUAL_LEVEL = 0.9
_REQUESTS_MARGIN = 2  # Arrivals are random, and the rounds take time to start.
_LONGEST_DEFAULT_S = 600.0


def generate(
    *models: ModelSource | Sequence[ModelSource],
    vary: Vary | None = None,
    watcher: Watcher | None = None,
    **options: Unpack[GenerateKeywords],
) -> Result:
    """Times whole generations: `generate("smollm2/", "smollm2-int4/", vary={"prompt": [128, 1024]})`.

    A model is a decoder, a folder with any encoder and decoders, or hf://OWNER/REPO[/FOLDER]. Several are compared.
    The figures are in `result.summary.cases[0].generation`.
    """
    return run_study(GENERATE, models, {"vary": vary or None, **options}, watcher)


def _add_texts(measurement: Measurement, maker: GenerationMaker) -> None:
    """Turns the tokens of each greedy generation into text."""
    for case, replicates in zip(measurement.plan.cases, measurement.by_case(), strict=True):
        decoder = maker.decoder_of(case)
        info = case.workload.generation
        if not info or info.ends_itself or not replicates or not replicates[0].tokens:
            continue
        if tokenizer := tokenizer_of(decoder):
            info.text = tokenizer.text(replicates[0].tokens)
        elif decoder.config.path(TOKENIZER) and not can_tokenise():
            case.workload.notes.append('To see the text, install the [data] extra: pip install "ortperf[data]"')


def _lengthen_default(context: Context, cases: list[Case]) -> None:
    """Generations arrive so seldom that the usual limit would give no percentile."""
    objective = context.options.study.slo
    requests = _REQUESTS_MARGIN * samples_needed(max(_USUAL_LEVEL, objective.level if objective else 0))
    wanted_s = requests / min(case.traffic.rate or math.inf for case in cases)
    stopping = context.options.stopping
    if context.budget.is_default and not (stopping.runs or stopping.duration) and wanted_s > context.budget.limit_s:
        context.budget.change_default(min(wanted_s, _LONGEST_DEFAULT_S))
        context.watcher.announce(f"Each rate takes about {duration(context.budget.limit_s)}. --max-time changes that.")


def _refuse_comparison(options: Options) -> None:
    limits = options.study.fail_above, options.study.min_cosine, options.quality.max_loss
    if any(limit is not None for limit in limits):
        raise UsageError("Models cannot share one queue. Compare them without --rate and --slo, or give a --budget.")


def _measure(context: Context, maker: GenerationMaker) -> Measurement:
    options = context.options
    if not has_rates(options) and not options.study.slo:
        return context.measure(paired_plan(context, maker.cases()), spent_s=context.budget.spent_s)
    _refuse_comparison(options)
    if has_rates(options):
        cases = maker.cases()
        _lengthen_default(context, cases)
        return context.measure(plan_at_rates(context, cases), spent_s=context.budget.spent_s)
    objective = objective_to_search(options)
    if len(context.sources) > 1:
        raise UsageError("A search for a rate takes one model. Give --rate, or search for each in turn.")
    return search_rate(context, maker.cases()[0], objective, _LONGEST_DEFAULT_S)


def measure_study(context: Context) -> Measurement:
    check_case_count(context)
    maker = GenerationMaker(context)
    measurement = _measure(context, maker)
    with context.keeping_work():
        _add_texts(measurement, maker)
    return with_causes_from_files(context, measurement)
