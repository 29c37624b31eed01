"""A stand-in for worker processes that runs on a clock of its own."""

import numpy as np

from ortperf.engine.measure import measure
from ortperf.errors import RuntimeFailure
from ortperf.schema.measurement import Block
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case, ModelFile, Plan, Study
from ortperf.studies.result import Result

MS = 1_000_000


class World:
    """`latency(worker)` gives the next run's nanoseconds. `events` records what the engine asked for."""

    def __init__(self, latency, seed=0, process_spread=0.0):
        self.latency, self.process_spread = latency, process_spread
        self.now, self.events, self.workers = 0, [], []
        self.chance = np.random.default_rng(seed)

    def spawn(self, case, replicate, timeout_s):
        self.workers.append(FakeWorker(self, case, replicate))
        return self.workers[-1]

    def measure(self, labels="a", groups=None, study=None, seed=0, **stopping):
        model = ModelFile(source="m", path="m", sha256="0", size_bytes=1)
        plan = Plan(
            cases=[Case(label=label, model=model) for label in labels],
            groups=groups or [list(range(len(labels)))],
            stopping=Stopping(**stopping),
            study=study or Study(),
            seed=seed,
        )
        return Result.of(measure(plan, spawn=self.spawn, clock=lambda: self.now))


class FakeWorker:
    cut_short, cpu_ns = None, 0

    def __init__(self, world, case, replicate):
        self.world, self.case, self.label, self.replicate = world, case, case.label, replicate
        self.runs, self.suspended, self.closed = 0, False, False
        self.factor = np.exp(world.chance.normal(0, world.process_spread))

    def _event(self, name, took_ns=0):
        self.world.events.append((name, self.label, self.replicate.round))
        self.world.now += took_ns

    def wait_until_started(self):
        self._event("start", 30 * MS)

    def open(self):
        self._event("open", 10 * MS)
        self.replicate.load_ns, self.replicate.threads, self.replicate.peak_rss_bytes = 10 * MS, 1, 10**6

    def feed(self, first_run):
        self._event("feed")

    def _one(self):
        latency_ns = self.world.latency(self)
        if latency_ns is None:
            raise RuntimeFailure("it broke")
        self.runs += 1
        self.world.now += int(latency_ns * self.factor)
        return int(latency_ns * self.factor)

    def time(self, runs, duration_ns, capacity, skip=0, spool=None, arrival_seed=None):
        assert not self.suspended
        assert all(
            other.suspended or other.closed or not other.runs for other in self.world.workers[-8:] if other is not self
        )
        self._event("time")
        for _ in range(skip):
            self._one()
        samples, end = [], self.world.now + duration_ns
        while not samples or (self.world.now < end and len(samples) != runs):
            samples.append(self._one())
        total = sum(samples)
        return Block(
            count=len(samples),
            total_ns=total,
            min_ns=min(samples),
            max_ns=max(samples),
            wall_ns=total,
            cpu_ns=total,
            samples_ns=samples,
        )

    def inspect(self, *arguments):
        self._event("inspect")
        return [], []

    def keep_on(self, cpu):
        self.cpu = cpu

    def finish(self):
        self._event("finish")

    def set_suspended(self, suspended):
        self.suspended = suspended

    def close(self):
        self.closed = True
