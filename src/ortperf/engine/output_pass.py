"""The untimed pass that follows the timing: it chooses whose outputs are checked, and on which data sets.

No choice here depends on a clock, so the same files give the same verdict on an idle and on a busy machine.
"""

import contextlib
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from msgspec.structs import replace

from ortperf.analysis.rounds import finished_rounds, inspected
from ortperf.engine.jobs import Member, OutputJob, Round
from ortperf.engine.machines.interface import Machines, Progress
from ortperf.engine.quality_pass import QualityPass
from ortperf.engine.timing.rotation import Rotation
from ortperf.engine.watcher import Watcher
from ortperf.errors import OrtperfError, cause_of
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.plan import Case, Workload
from ortperf.schema.quality import SetExamples

if TYPE_CHECKING:
    from ortperf.quality.own_metric import OwnMetric

# "asked" is every data set where there is a limit on the outputs, and otherwise a sample.
Coverage = Literal["none", "sample", "asked"]

# A sample has as many data sets as fit in an amount of work. A run's work is taken to be the bytes of its model, and
# this many times those of its inputs.
_WORK_PER_INPUT_BYTE = 50
_COMPARED_WORK = 10**10
_FEWEST_COMPARED = 8
_MOST_COMPARED = 500
# A Case that is compared with nothing is only searched for NaN and zeros.
_LONE_WORK = 10**9
_MOST_LONE = 100

# How far a script is run for a sample.
_TOKENS_COMPARED = 64
_TOKENS_SEARCHED = 4
_PROMPTS_COMPARED = 4
_LEAST_CHUNKS = 20
_MOST_CHUNKS = 1000


def _sample(base: Case, is_compared: bool) -> list[int]:
    """Seeded, and drawn evenly from the small and the large data sets."""
    workload = base.workload
    mean_input_bytes = sum(workload.sizes[size].size_bytes for size in workload.size_of_set) / workload.sets
    work = max(1, base.size_bytes + _WORK_PER_INPUT_BYTE * mean_input_bytes)
    if is_compared:
        count = max(_FEWEST_COMPARED, min(_MOST_COMPARED, int(_COMPARED_WORK / work)))
    else:
        count = max(1, min(_MOST_LONE, int(_LONE_WORK / work)))
    return sorted(Rotation(workload, base.input_options.seed).order[: min(count, workload.sets)])


def _script_steps(workload: Workload, is_compared: bool, wants_all: bool) -> tuple[int, int]:
    """The steps to run, and the data sets that those go through."""
    script = workload.script
    assert script
    if script.is_chain:
        sets = workload.sets if wants_all else 1
        return sets, sets
    if script.vocabulary:
        sample = _TOKENS_COMPARED if is_compared and workload.generation else _TOKENS_SEARCHED
        return max(sample, script.steps) if wants_all else sample, 1
    sets = workload.sets if wants_all else min(workload.sets, _MOST_CHUNKS)
    return max(_LEAST_CHUNKS, sets), sets


def _prompts_to_check(base: Case, is_compared: bool, wants_all: bool) -> tuple[int, list[int]]:
    """The steps to run of each, and the prompts. A lone Case's logits are only searched for NaN."""
    workload = base.workload
    order = Rotation(workload, base.input_options.seed).order[: workload.sets]
    if wants_all:
        return workload.inferences if is_compared else _TOKENS_SEARCHED, sorted(order)
    count = min(workload.sets, _PROMPTS_COMPARED if is_compared else 1)
    return _TOKENS_COMPARED // count if is_compared else _TOKENS_SEARCHED, sorted(order[:count])


def _compared_groups(measurement: Measurement) -> list[list[int]]:
    """Each Case that was timed is in one: as a base, or beside the base that it is compared with on the same data."""
    plan = measurement.plan
    sound = [
        index
        for index, replicates in enumerate(measurement.by_case())
        if finished_rounds(replicates) and not any(replicate.error for replicate in replicates)
    ]
    groups = {index: [index] for index in sound if plan.has_own_outputs(index)}
    for base, case in plan.study.pairs:
        is_paired = plan.share_outputs(base, case)
        if is_paired and base in groups and case in groups and plan.cases[case].has_data_of(plan.cases[base]):
            groups[base] += groups.pop(case)
    return list(groups.values())


def _for_sets(job: OutputJob, data_sets: list[int], quality: QualityPass | None, wants_all: bool) -> OutputJob:
    """Unless all are wanted, it runs only those of the data sets that are scored."""
    if quality is None:
        return replace(job, data_sets=data_sets)
    scoring = quality.order(job.members[0].case.workload, data_sets)
    return replace(job, data_sets=data_sets if wants_all else list(scoring.examples), scoring=scoring)


def _sets_named_in(found: Replicate) -> Iterator[int]:
    for check in found.outputs:
        for one in filter(None, (check.from_base, check.from_expected)):
            places = one.data_set, one.max_abs_set, one.max_rel_set, one.cosine_set, one.scale_set, one.non_finite_set
            yield from (place for place in places if place is not None)


class DataSource(Protocol):
    """What prepared the Cases' data."""

    def pages(self, samples: list[Workload]) -> Generator[list[Workload], None, None]:
        """Takes Workloads that hold one sample of the user's files. Yields theirs for each page of all the data."""

    def examples(self, workload: Workload) -> list[SetExamples]: ...


class _Part(NamedTuple):
    """The work on one group of Cases."""

    job: OutputJob
    quality: QualityPass | None
    wanted: int  # The data sets to run.
    wants_all: bool
    is_paged: bool  # The Workload is only a sample, and holds too few of them.


class OutputPass:
    """Without a `source`, it has only the data sets of the Workloads, and scores no answers."""

    def __init__(
        self, machines: Machines, watcher: Watcher, source: DataSource | None = None, metric: "OwnMetric | None" = None
    ) -> None:
        self._machines = machines
        self._watcher = watcher
        self._source = source
        self._metric = metric

    def check(self, measurement: Measurement, coverage: Coverage = "asked") -> None:
        """Adds what it finds to each Case's first round. After Ctrl-C, `plan.study.interrupted` is set."""
        self._plan = measurement.plan
        self._rounds = [finished_rounds(replicates) for replicates in measurement.by_case()]
        if coverage == "none" or self._plan.study.interrupted or self._plan.study.errors:
            return
        self._parts: list[_Part] = []
        for group in _compared_groups(measurement):
            has_limit = coverage == "asked" and any(map(self._plan.requires_check, group))
            if has_limit or not self._record_of(group[0]).inspected:  # A resumed sweep has had its sample.
                self._parts.append(self._part(group, has_limit))
        self._checked = 0
        self._wanted = sum(part.wanted for part in self._parts)
        try:
            self._run_documents()
            self._run([part.job for part in self._parts if not part.is_paged])
            for part in self._parts:
                if part.is_paged:
                    self._run_in_pages(part)
        except KeyboardInterrupt:
            self._plan.study.interrupted = True
        except (OrtperfError, OSError) as error:
            self._plan.study.errors.append(cause_of(error))
        for part in self._parts:
            for member in part.job.members:
                if part.quality:
                    part.quality.save_in(self._record_of(member.index))

    def _record_of(self, case: int) -> Replicate:
        return inspected(self._rounds[case])

    def _new_job(self, group: list[int]) -> OutputJob:
        """It also clears what an earlier pass found."""
        members = [Member(index=index, case=self._plan.cases[index]) for index in group]
        job = OutputJob(group=len(self._parts), members=members, data_sets=[], timeout_s=self._plan.stopping.timeout)
        job.one_by_one = len(group) > 1 and any(replicate.alone for replicate in self._rounds[group[0]])
        for record in map(self._record_of, group):
            record.sets_checked = 0
            record.checked_all = False
            record.check_error = None
            record.outputs = []
            record.set_names = {}
        return job

    def _part(self, group: list[int], has_limit: bool) -> _Part:
        """A limit on the outputs is about the worst data set, so it takes all, unless the user named a number."""
        job = self._new_job(group)
        base = job.members[0].case
        workload = base.workload
        is_compared = len(group) > 1
        quality = QualityPass(job, self._source.examples, self._metric) if base.quality and self._source else None
        is_asked = quality is not None and quality.is_asked
        wants_all = has_limit and not (base.quality and base.quality.examples)
        if workload.has_prompts:
            job.steps, prompts = _prompts_to_check(base, is_compared, has_limit or is_asked)
            job = _for_sets(job, prompts, quality, wants_all)
            return _Part(job, quality, len(job.data_sets), wants_all, is_paged=False)
        if workload.script:
            job.steps, sets = _script_steps(workload, is_compared, has_limit or is_asked)
            job.data_sets = list(range(sets))
            job.scoring = quality.order_of_steps(workload, job.steps) if quality else None
            return _Part(job, quality, sets, wants_all, is_paged=False)
        wanted = min(quality.sets_left, workload.all_sets) if quality and is_asked else 0
        wanted = workload.all_sets if wants_all else wanted
        if wanted > workload.sets and self._source:
            return _Part(job, quality, wanted, wants_all, is_paged=True)
        is_sample = not wanted and not workload.plain
        job = _for_sets(
            job, _sample(base, is_compared) if is_sample else list(range(workload.sets)), quality, wants_all
        )
        return _Part(job, quality, len(job.data_sets), wants_all, is_paged=False)

    def _count_set(self) -> None:
        self._checked += 1
        self._watcher.checking_outputs(self._checked, self._wanted)

    def _run_documents(self) -> None:
        jobs = [job for part in self._parts if part.quality and (job := part.quality.documents_job())]
        self._wanted += sum(len(job.data_sets) for job in jobs)
        for finished in self._machines.run(jobs, Progress(on_set_checked=self._count_set)) if jobs else ():
            if finished.interrupted:
                raise KeyboardInterrupt
            for found in finished.replicates:
                self._record_of(found.case).check_error = found.check_error or found.error
            if quality := self._parts[finished.group].quality:
                quality.add_documents(finished)

    def _rounds_of(self, jobs: list[OutputJob]) -> Iterator[Round]:
        """Each is yielded once it has joined the records."""
        self._watcher.checking_outputs(self._checked, self._wanted)
        for finished in self._machines.run(jobs, Progress(on_set_checked=self._count_set)):
            for found in finished.replicates:
                self._add(found)
            if quality := self._parts[finished.group].quality:
                quality.add(finished)
            yield finished
            if finished.interrupted:
                raise KeyboardInterrupt

    def _add(self, found: Replicate) -> None:
        record = self._record_of(found.case)
        record.sets_checked = (record.sets_checked or 0) + (found.sets_checked or 0)
        record.check_error = record.check_error or found.check_error or found.error
        record.runtime_version = record.runtime_version or found.runtime_version
        record.threads = record.threads or found.threads
        if not record.outputs:
            record.outputs = found.outputs
            return
        from ortperf.analysis.outputs.log import add_checks  # It needs NumPy, which the drop-in does without.

        add_checks(record.outputs, found.outputs)

    def _run(self, jobs: list[OutputJob]) -> None:
        for finished in self._rounds_of(jobs) if jobs else ():
            for found in finished.replicates:
                record = self._record_of(found.case)
                has_all = record.sets_checked == self._plan.cases[found.case].workload.all_sets
                record.checked_all = has_all and not record.check_error

    def _run_in_pages(self, part: _Part) -> None:
        """The timing had only a sample of the user's files. They are prepared again here, a page at a time."""
        assert self._source
        job = part.job
        records = [self._record_of(member.index) for member in job.members]
        try:
            with contextlib.closing(self._source.pages([member.case.workload for member in job.members])) as pages:
                for page in pages:
                    if not part.wants_all and part.quality and not part.quality.sets_left:
                        return
                    self._run_page(part, page)
                    if records[0].check_error:
                        return
                    job.first_number += page[0].sets
        except (OrtperfError, OSError) as error:
            records[0].check_error = cause_of(error)
            return
        for record in records:
            record.checked_all = not record.check_error and record.sets_checked == job.first_number

    def _run_page(self, part: _Part, page: list[Workload]) -> None:
        members = [
            replace(member, case=replace(member.case, workload=workload))
            for member, workload in zip(part.job.members, page, strict=True)
        ]
        job = _for_sets(replace(part.job, members=members), list(range(page[0].sets)), part.quality, part.wants_all)
        for finished in self._rounds_of([job]) if job.data_sets else ():
            for found in finished.replicates:
                names = {place: page[0].set_name(place - job.first_number) for place in _sets_named_in(found)}
                self._record_of(found.case).set_names |= names
