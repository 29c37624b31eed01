"""Latency under arrivals at a rate, or the highest rate that meets an objective."""

from typing import Unpack

from ortperf.engine.watcher import Watcher
from ortperf.planning.cases import case_or_failure, case_specs
from ortperf.planning.context import Context
from ortperf.planning.rates import has_rates, objective_to_search, plan_at_rates, search_rate
from ortperf.schema.aliases import ModelSource, Vary
from ortperf.schema.keywords import LoadKeywords
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.studies.call import run_study
from ortperf.studies.catalog import LOAD
from ortperf.studies.result import Result


def load(
    model: ModelSource, *, vary: Vary | None = None, watcher: Watcher | None = None, **options: Unpack[LoadKeywords]
) -> Result:
    """Measures latency at `rate` requests a second, or finds the highest rate that meets `slo`, such as "p99<20ms".

    The last Case is the model back to back.
    """
    return run_study(LOAD, [model], {"vary": vary, **options}, watcher)


def _plan(context: Context) -> Plan:
    specs = case_specs(context.models, context.options)
    return plan_at_rates(context, [case_or_failure(context.preparer, spec) for spec in specs])


def measure_study(context: Context) -> Measurement:
    if has_rates(context.options):
        return context.prepare_and_measure(_plan)
    objective = objective_to_search(context.options)
    return search_rate(context, context.preparer.case(context.models[0], context.options, label=""), objective)
