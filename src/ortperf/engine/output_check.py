"""Compares each Case's outputs with the expected ones, and with the first Case's, one data set at a time."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ortperf.analysis.outputs.screen import passes_screen
from ortperf.engine.evaluate import Evaluator, RawOutputs
from ortperf.engine.host import describe_machine
from ortperf.engine.jobs import Member, OutputJob, Round
from ortperf.engine.runners.interface import OpenChannel
from ortperf.errors import InputError, OrtperfError
from ortperf.runtime.values import RawTensor, map_sets
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Case
from ortperf.schema.quality import TRANSCRIPT

if TYPE_CHECKING:  # It needs NumPy, which the drop-in command imports only if outputs fail the screen.
    from ortperf.analysis.outputs.log import OutputLog, Outputs
    from ortperf.quality.scoring import Answers, Scoring

# Where the Cases do not fit in memory together, the first one's outputs wait on disk, up to either limit.
# On Windows they wait in memory, because data files are not mapped there.
_MOST_KEPT_BYTES = 2_000_000_000
_MOST_KEPT_SETS = 256
_MOST_UNASKED_BYTES = 32_000_000  # Scoring copies an output, so larger ones are only scored if the user asks for that.

_Tokens = dict[tuple[int, int], list[list[int]]]  # By prompt and vocabulary: each step's choice in each row.


class _Seen(NamedTuple):
    """What one Case gave for one data set."""

    case: Case
    outputs: "Outputs"
    answers: "Answers | None"


class _Side:
    """One Case's part in the check. A failure ends its part, and leaves what was found until then."""

    def __init__(self, job: OutputJob, member: Member, start_runner: OpenChannel, tokens_by_prompt: _Tokens) -> None:
        self._tokens_by_prompt = tokens_by_prompt
        self.case = member.case
        self.found = Replicate(
            case=member.index, round=0, machine=describe_machine(), model_sha256=self.case.model.sha256, sets_checked=0
        )
        self.is_compared = len(job.members) > 1
        self._job = job
        self._start_runner = start_runner

    @cached_property
    def _log(self) -> "OutputLog":
        from ortperf.analysis.outputs.log import OutputLog

        log = OutputLog(self.case, self._job.first_number)
        self.found.outputs = log.checks
        return log

    @cached_property
    def scoring(self) -> "Scoring | None":
        order = self._job.scoring
        if order is None:
            return None
        from ortperf.quality.scoring import Scoring

        return Scoring(order.tasks, order.metric, self.case.quality.class_orders if self.case.quality else {})

    @cached_property
    def _inputs(self) -> list[RawOutputs]:
        return map_sets(self.case.workload.file)

    def _fed(self, data_set: int, names: set[str]) -> "Outputs":
        """A generation's first step is fed its prompt. What the later ones are fed is no text of the user's."""
        generation = self.case.workload.generation
        if generation and data_set:
            return {}
        fed = _arrays({name: value for name, value in self._inputs[data_set].items() if name in names})
        if generation:
            return {name: table[:, : generation.prompt_tokens] for name, table in fed.items()}  # type: ignore[index,call-overload]
        return fed

    def _score(self, data_set: int, raw: RawOutputs, outputs: "Outputs", base: _Seen | None) -> "Answers | None":
        order = self._job.scoring
        if not order or not self.scoring or data_set not in order.examples or (base and not base.answers):
            return None
        if not order.is_asked and not base and _size_bytes(raw) > _MOST_UNASKED_BYTES:
            return None
        needed = {name for task in order.tasks.values() for name in (task.mask, task.tokens) if name}
        inputs = self._fed(data_set, needed) if needed else {}
        number = self._job.first_number + data_set
        if (generation := self.case.workload.generation) and TRANSCRIPT in order.tasks:
            outputs = _as_text(TRANSCRIPT, generation.transcripts[data_set])
        try:
            return self.scoring.add(number, order.examples[data_set], inputs, outputs, base.answers if base else None)
        except InputError:
            if order.is_asked:
                raise
            self.scoring = None  # A label that was only found must not spoil a check of anything else.
            return None

    @property
    def has_failed(self) -> bool:
        return self.found.check_error is not None

    @contextlib.contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            yield
        except (OrtperfError, OSError, MemoryError) as error:
            self.found.check_error = str(error) or "Out of memory."

    def evaluator(self, sharers: int = 1) -> Evaluator:
        return Evaluator(self.case, self._start_runner, self._job.timeout_s, sharers)

    def _answers(self, evaluator: Evaluator, prompts: Sequence[int]) -> Iterator[RawOutputs]:
        """The first Case to answer a prompt chooses the tokens, and the others follow it."""
        workload = self.case.workload
        assert workload.generation and workload.script
        for prompt in prompts:
            key = prompt, workload.script.vocabulary
            raw = evaluator.answer(prompt, self._job.steps, self._tokens_by_prompt.get(key))
            if key not in self._tokens_by_prompt:
                (logits,) = _arrays(raw).values()
                tokens = logits.argmax(-1).reshape(-1, workload.generation.batch)  # type: ignore[union-attr]
                self._tokens_by_prompt[key] = tokens.tolist()
            yield raw

    def outputs(self, evaluator: Evaluator, data_sets: Sequence[int]) -> Iterator[RawOutputs]:
        """If it is compared, its first data set runs twice."""
        self.found.runtime_version = evaluator.runtime_version
        self.found.threads = evaluator.threads
        has_prompts = self.case.workload.has_prompts
        if self.is_compared and not self.found.sets_checked and not self._job.first_number:
            twice = [data_sets[0]] * 2
            repeated = self._answers(evaluator, twice) if has_prompts else evaluator.outputs(twice, run_again=True)
            self.add_repeat(*repeated)
        yield from self._answers(evaluator, data_sets) if has_prompts else evaluator.outputs(data_sets)

    def add_repeat(self, outputs: RawOutputs, repeated: RawOutputs) -> None:
        self._log.add_repeat(_arrays(outputs), _arrays(repeated))

    def add(
        self, data_set: int, raw: RawOutputs, base: _Seen | None = None, scored: "RawOutputs | None" = None
    ) -> _Seen:
        """`scored` is a fuller form of the outputs, if there is one."""
        outputs = _arrays(raw)
        self._log.add(data_set, outputs)
        if base:
            self._log.add_base(data_set, outputs, base.outputs, base.case)
        answers = self._score(data_set, scored or raw, _arrays(scored) if scored else outputs, base)
        self.found.sets_checked = (self.found.sets_checked or 0) + 1
        return _Seen(self.case, outputs, answers)


def _arrays(raw: RawOutputs) -> "Outputs":
    from ortperf.analysis.outputs.log import as_arrays

    return as_arrays(raw)


def _as_text(name: str, text: str) -> "Outputs":
    import numpy as np

    return {name: np.array([text], object)}


def _size_bytes(raw: RawOutputs) -> int:
    tensors = (value for value in raw.values() if isinstance(value, RawTensor))
    return sum(tensor.data.nbytes for tensor in tensors if isinstance(tensor.data, memoryview))


def _top_tokens(base_results: list[_Seen], case: Case, base: Case) -> list[list[int]] | None:
    """For each step, the base's choice in each row. None unless both models have the same tokens to choose from."""
    vocabulary, base_vocabulary = (
        side.workload.script.vocabulary if side.workload.script else 0 for side in (case, base)
    )
    if not vocabulary or vocabulary != base_vocabulary:
        return None
    return [logits.argmax(-1).tolist() for step in base_results for logits in step.outputs.values()]  # type: ignore[union-attr]


class _Check:
    """`on_set` is called whenever all the Cases are done with one more data set."""

    def __init__(self, job: OutputJob, start_runner: OpenChannel, on_set: Callable[[], None]) -> None:
        tokens_by_prompt: _Tokens = {}
        self.sides = [_Side(job, member, start_runner, tokens_by_prompt) for member in job.members]
        self._base, *self._others = self.sides
        self._job = job
        self._on_set = on_set

    def run(self) -> None:
        if self._job.steps and not self._base.case.workload.has_prompts:
            self._check_scripts(self._job.steps)
        elif self._job.one_by_one:
            self._check_one_by_one()
        elif not self._passes_screen():
            self._check_together()

    def _passes_screen(self) -> bool:
        """Whether plain data gives outputs of which there is nothing to say."""
        case = self._base.case
        if not case.workload.plain:
            return False
        expected = map_sets(case.workload.expected_file) if case.workload.expected_file else [{}] * case.workload.sets
        data_sets = self._job.data_sets
        # The full check meets the same error, and reports it.
        with contextlib.suppress(OrtperfError, OSError), self._base.evaluator() as evaluator:
            evaluator.load()()
            pairs = zip(data_sets, evaluator.outputs(data_sets), strict=True)
            passed = [passes_screen(outputs, expected[data_set], case.tolerance) for data_set, outputs in pairs]
            if all(passed):
                self._base.found.sets_checked = len(data_sets)
                return True
        return False

    def _start_all(self, cleanup: contextlib.ExitStack) -> dict[_Side, Evaluator]:
        """Those that loaded."""
        evaluators = {}
        waits = {}
        for side in self.sides:
            with side.recording_failure():
                evaluators[side] = cleanup.enter_context(side.evaluator(sharers=len(self.sides)))
        for side, evaluator in evaluators.items():
            with side.recording_failure():
                waits[side] = evaluator.load()
        for side, wait in waits.items():
            with side.recording_failure():
                wait()
        return {side: evaluator for side, evaluator in evaluators.items() if not side.has_failed}

    def _check_together(self) -> None:
        data_sets = self._job.data_sets
        with contextlib.ExitStack() as cleanup:
            streams = {side: side.outputs(evaluator, data_sets) for side, evaluator in self._start_all(cleanup).items()}
            if self._base not in streams:
                return
            for data_set in data_sets:
                with self._base.recording_failure():
                    base_seen = self._base.add(data_set, next(streams[self._base]))
                if self._base.has_failed:
                    return
                for side in self._others:
                    if not side.has_failed:
                        with side.recording_failure():
                            side.add(data_set, next(streams[side]), base_seen)
                self._on_set()

    def _keep_base_outputs(self, data_sets: Sequence[int]) -> list[_Seen]:
        """Those of the first few of these sets."""
        kept: list[_Seen] = []
        kept_bytes = 0
        with self._base.recording_failure(), self._base.evaluator() as evaluator:
            evaluator.load()()
            for data_set, raw in zip(data_sets, self._base.outputs(evaluator, data_sets), strict=True):
                kept.append(self._base.add(data_set, raw))
                kept_bytes += _size_bytes(raw)
                if kept_bytes >= _MOST_KEPT_BYTES:
                    break
        return kept

    def _check_one_by_one(self) -> None:
        done = 0
        while done < len(self._job.data_sets) and not self._base.has_failed:
            kept = self._keep_base_outputs(self._job.data_sets[done : done + _MOST_KEPT_SETS])
            data_sets = self._job.data_sets[done : done + len(kept)]
            for side in self._others:
                if kept and not side.has_failed:
                    self._compare_with_kept(side, data_sets, kept)
            for _ in kept:
                self._on_set()
            done += len(kept)

    def _compare_with_kept(self, side: _Side, data_sets: Sequence[int], kept: list[_Seen]) -> None:
        with side.recording_failure(), side.evaluator() as evaluator:
            evaluator.load()()
            for data_set, raw, base_seen in zip(data_sets, side.outputs(evaluator, data_sets), kept, strict=True):
                side.add(data_set, raw, base_seen)

    def _check_scripts(self, steps: int) -> None:
        """Each step's results count as a data set. All Cases follow the base's top tokens, on state of their own."""
        base = self._base.case
        base_results: list[_Seen] = []
        tasks = self._job.scoring.tasks.values() if self._job.scoring else ()
        scores_prompt = base.workload.is_generation and any(task.tokens for task in tasks)
        for side in self.sides:
            with side.recording_failure(), side.evaluator() as evaluator:
                evaluator.load()()
                results = evaluator.steps(steps, _top_tokens(base_results, side.case, base))
                if side.is_compared:
                    side.add_repeat(results[0], evaluator.steps(1)[0])
                whole_steps = dict(enumerate(evaluator.steps(1, all_positions=True) if scores_prompt else ()))
                if side is self._base:
                    base_results = [side.add(at, raw, None, whole_steps.get(at)) for at, raw in enumerate(results)]
                else:
                    for at, raw in enumerate(results[: len(base_results)]):
                        side.add(at, raw, base_results[at], whole_steps.get(at))
            side.found.sets_checked = len(self._job.data_sets) if side.found.sets_checked else 0
        for _ in self._job.data_sets:
            self._on_set()


def check_outputs(job: OutputJob, start_runner: OpenChannel, on_set: Callable[[], None] = lambda: None) -> Round:
    """The Replicates hold only what was found. Ctrl-C returns that too. No process outlives the call."""
    check = _Check(job, start_runner, on_set)
    interrupted = False
    try:
        check.run()
    except KeyboardInterrupt:
        interrupted = True
    scored = {side.found.case: side.scoring.scored for side in check.sides if side.scoring}
    return Round(
        group=job.group, replicates=[side.found for side in check.sides], interrupted=interrupted, scored=scored
    )
