"""Prepares a Plan and measures it, with a second look at inputs that the runtime refuses after all."""

from collections.abc import Callable

from ortperf.engine.measure import Map, Watcher, measure
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.studies.preparing import Preparer
from ortperf.studies.scratch import scratch_folder


def _inputs_refused(measurement: Measurement) -> bool:
    failed_at_once = [each.error or "" for each in measurement.replicates if each.load_ns and each.first_run_ns is None]
    return any(sign in error for error in failed_at_once for sign in ("Non-zero status code", "SIGFPE"))


def prepare_and_measure(
    make_plan: Callable[[Preparer], Plan], watcher: Watcher | None, map_rounds: Map = map
) -> Measurement:
    with scratch_folder() as scratch:
        preparer = Preparer(scratch, watcher)
        preparer.try_when = "conflict"  # The first run is the trial, so valid inputs cost no extra load.
        measurement = measure(make_plan(preparer), map_rounds, watcher=watcher, spent_s=preparer.spent_s)
        if _inputs_refused(measurement) and not measurement.plan.study.interrupted:
            preparer.try_when = "always"
            measurement = measure(make_plan(preparer), map_rounds, watcher=watcher, spent_s=preparer.spent_s)
        return measurement
