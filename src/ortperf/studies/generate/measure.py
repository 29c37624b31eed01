"""How long until the first token, and how fast do the others come?"""

from collections.abc import Sequence
from typing import Unpack

from ortperf.engine.watcher import Watcher
from ortperf.inputs.decoders.prompts import tokenizer_of
from ortperf.inputs.tokenizer import can_tokenise
from ortperf.model.config import TOKENIZER
from ortperf.planning.context import Context
from ortperf.planning.explanation import with_causes_from_files
from ortperf.planning.generations import GenerationMaker
from ortperf.planning.paired import check_case_count, paired_plan
from ortperf.schema.aliases import ModelSource, Vary
from ortperf.schema.keywords import GenerateKeywords
from ortperf.schema.measurement import Measurement
from ortperf.studies.call import run_study
from ortperf.studies.catalog import GENERATE
from ortperf.studies.result import Result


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
        if not case.workload.generation or not replicates or not replicates[0].tokens:
            continue
        if tokenizer := tokenizer_of(decoder):
            case.workload.generation.text = tokenizer.text(replicates[0].tokens)
        elif decoder.config.path(TOKENIZER) and not can_tokenise():
            case.workload.notes.append('To see the text, install the [data] extra: pip install "ortperf[data]"')


def measure_study(context: Context) -> Measurement:
    check_case_count(context)
    maker = GenerationMaker(context)
    measurement = context.measure(paired_plan(context, maker.cases()), spent_s=context.budget.spent_s)
    with context.keeping_work():
        _add_texts(measurement, maker)
    return with_causes_from_files(context, measurement)
