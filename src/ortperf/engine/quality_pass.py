"""The part of the output pass that judges answers: it chooses the examples, and gathers their scores over all pages."""

import random
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ortperf.engine.jobs import OutputJob, Round, ScoringOrder
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Workload
from ortperf.schema.quality import MOST_EXAMPLES, Example, SetExamples

if TYPE_CHECKING:  # These need NumPy, which the drop-in does without.
    from ortperf.quality.own_metric import OwnMetric
    from ortperf.quality.scoring import Scored

ExamplesOf = Callable[[Workload], list[SetExamples]]


class QualityPass:
    """For the Cases of one OutputJob, of which the first has a QualityPlan."""

    def __init__(self, job: OutputJob, examples_of: ExamplesOf, metric: "OwnMetric | None") -> None:
        base = job.members[0].case
        assert base.quality
        self.is_asked = base.quality.is_asked
        self.sets_left = base.quality.examples or MOST_EXAMPLES
        self._job = job
        self._tasks = base.quality.tasks
        self._left_out = set(base.quality.left_out)
        self._examples_of = examples_of
        self._metric = metric
        self._random = random.Random(base.input_options.seed)
        self._scored: dict[int, dict[str, list[Scored]]] = {member.index: {} for member in job.members}
        self._documents: dict[int, dict[str, Any]] = {}

    def order(self, workload: Workload, among: list[int]) -> ScoringOrder:
        """For a seeded sample of these data sets, as far as more are wanted."""
        among = [data_set for data_set in among if self._job.first_number + data_set not in self._left_out]
        chosen = sorted(self._random.sample(among, min(self.sets_left, len(among))))
        self.sets_left -= len(chosen)
        examples = self._examples_of(workload)
        by_set = {data_set: examples[data_set] for data_set in chosen}
        return ScoringOrder(tasks=self._tasks, metric=self._metric, examples=by_set, is_asked=self.is_asked)

    def order_of_steps(self, workload: Workload, steps: int) -> ScoringOrder:
        """The user's data sets are each scored once, with their labels. Any other step is an example of its own."""
        if workload.is_chain or workload.sets > 1:
            return self.order(workload, list(range(min(steps, workload.sets))))
        batch = workload.generation.batch if workload.generation else 1
        by_step = {step: SetExamples(batch, [Example(workload.set_name(step))] * batch) for step in range(steps)}
        return ScoringOrder(tasks=self._tasks, metric=self._metric, examples=by_step, is_asked=self.is_asked)

    def documents_job(self) -> OutputJob | None:
        """Runs the Cases on the texts that the labels name, if they are to find those."""
        members = [
            replace(member, case=replace(member.case, workload=member.case.quality.documents))
            for member in self._job.members
            if member.case.quality and member.case.quality.documents
        ]
        if not members:
            return None
        examples = dict(enumerate(self._examples_of(members[0].case.workload)))
        scoring = ScoringOrder(tasks=self._tasks, metric=None, examples=examples, is_asked=True)
        return replace(self._job, members=members, data_sets=list(examples), scoring=scoring)

    def add_documents(self, finished: Round) -> None:
        self._documents = finished.scored

    def add(self, finished: Round) -> None:
        for case, by_output in finished.scored.items():
            for output, scored in by_output.items():
                self._scored[case].setdefault(output, []).extend(scored)

    def save_in(self, record: Replicate) -> None:
        from ortperf.quality.totals import add_up

        scored = self._scored[record.case]
        record.scores = add_up(self._tasks, scored, self._documents.get(record.case, {}))
        record.sets_scored = len({one.data_set for examples in scored.values() for one in examples})
