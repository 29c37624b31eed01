"""Judges the answers of each Case, against labels and against the first Case. Nothing is timed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from ortperf.engine.watcher import Watcher
from ortperf.model.decoder_files import locate_decoder
from ortperf.model.load import models_in
from ortperf.planning.cases import case_specs, cases_on_shared_inputs, with_empty_cache
from ortperf.planning.context import Context
from ortperf.planning.explanation import with_culprits
from ortperf.planning.generations import GenerationMaker
from ortperf.planning.paired import check_case_count, paired_plan
from ortperf.planning.streams import stream_cases
from ortperf.quality.recognition import recognise_tasks
from ortperf.schema.aliases import ModelSource, Vary
from ortperf.schema.keywords import AccuracyKeywords
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Case
from ortperf.studies.call import run_study
from ortperf.studies.catalog import ACCURACY
from ortperf.studies.result import Result


def accuracy(
    *models: ModelSource | Sequence[ModelSource],
    vary: Vary | None = None,
    watcher: Watcher | None = None,
    **options: Unpack[AccuracyKeywords],
) -> Result:
    """Judges answers: `accuracy("float.onnx", "int8.onnx", inputs="reviews.csv", max_loss="1%")`.

    The figures are in `result.summary.cases[1].quality`, and the nodes to blame in its `culprits`.
    """
    return run_study(ACCURACY, models, {"vary": vary or None, **options}, watcher)


def _has_encoder(source: object) -> bool:
    """Whether it is a folder with an encoder and a decoder, which only a generation runs together."""
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):
        return False
    names = [file.name for file in models_in(Path(source))]
    return any("encoder" in name for name in names) and bool(locate_decoder(os.fsdecode(source))[1].encoder)


def _cases(context: Context) -> list[Case]:
    """A decoder reads each whole text in one run. Any other model that carries state gets it fed back."""
    if _has_encoder(context.sources[0]):
        return GenerationMaker(context).cases()
    cases = cases_on_shared_inputs(context.preparer, case_specs(context.models, context.options))
    state_outputs = [pair.output for pair in cases[0].workload.state]
    if not state_outputs:
        return cases
    tasks = recognise_tasks(context.models[0], {}, state_outputs)
    if all(task.kind != "language" for task in tasks.values()):
        return stream_cases(context, context.models)
    if cases[0].workload.generated:
        return GenerationMaker(context).cases()
    if not cases[0].workload.has_made_up_cache:
        return cases
    options = with_empty_cache(context.models[0], context.options)
    return cases_on_shared_inputs(context.preparer, case_specs(context.models, options))


def measure_study(context: Context) -> Measurement:
    check_case_count(context)
    context.options.quality.is_the_answer = True
    return with_culprits(context, context.evaluate(paired_plan(context, _cases(context))))
