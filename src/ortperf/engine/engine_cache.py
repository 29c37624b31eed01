"""TensorRT builds an engine for minutes. So that is done once, untimed, and every later process loads the result."""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from ortperf.engine.evaluate import Evaluator
from ortperf.engine.runners.interface import OpenChannel
from ortperf.errors import OrtperfError
from ortperf.files import scratch_folder
from ortperf.schema.plan import Case

_BUILD_TIMEOUT_S = 3600
_CACHE_OPTIONS = "trt_engine_cache_"
_NAME_DIGITS = 16
_STEPS_TO_BUILD = 2  # A prompt, and one step after it.


def _build(case: Case, start_runner: OpenChannel) -> None:
    """A model of free sizes is built when it first runs, and again for each size beyond those that it has met."""
    workload = case.workload
    with Evaluator(case, start_runner, _BUILD_TIMEOUT_S) as evaluator:
        evaluator.load()()
        data_sets = list({workload.size_of(data_set): data_set for data_set in range(workload.sets)}.values())
        if workload.script is None:
            for _ in evaluator.outputs(data_sets):
                pass
        elif workload.has_prompts:
            for prompt in data_sets:
                evaluator.steps(workload.inferences, prompt=prompt)
        else:
            evaluator.steps(max(_STEPS_TO_BUILD, workload.inferences if workload.is_generation else workload.sets))


class EngineCache:
    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()

    @cached_property
    def _folder(self) -> Path:
        return self._cleanup.enter_context(scratch_folder())

    def close(self) -> None:
        self._cleanup.close()

    def built(self, case: Case, start_runner: OpenChannel, clock: Callable[[], int]) -> tuple[Case, int | None]:
        """The Case that uses the cache, and the nanoseconds of building if that was done now."""
        session = case.session
        has_own_cache = any(key.startswith(_CACHE_OPTIONS) for key in session.provider_options)
        if session.provider != "tensorrt" or not session.caches_engine or has_own_cache or case.workload.error:
            return case, None
        identity = case.digests, session.provider_options, session.opt_level, session.fixed_dims, case.workload.sizes
        folder = self._folder / hashlib.sha256(repr(identity).encode()).hexdigest()[:_NAME_DIGITS]
        options = {f"{_CACHE_OPTIONS}enable": "1", f"{_CACHE_OPTIONS}path": str(folder)}
        case = replace(case, session=replace(session, provider_options=session.provider_options | options))
        if folder.exists():
            return case, None
        folder.mkdir()
        start_ns = clock()
        try:
            _build(case, start_runner)
        except OrtperfError:  # The round meets the same error, and reports it.
            return case, None
        return case, clock() - start_ns
