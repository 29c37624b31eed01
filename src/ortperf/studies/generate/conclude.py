"""Generations that arrive at a rate are concluded as a load test is."""

from ortperf.analysis import summary
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import BACK_TO_BACK
from ortperf.schema.summary import Summary
from ortperf.studies.load import conclude as load_test


def conclude(measurement: Measurement) -> Summary:
    is_load_test = bool(measurement.plan.with_role(BACK_TO_BACK))
    return load_test.conclude(measurement) if is_load_test else summary.conclude(measurement)
