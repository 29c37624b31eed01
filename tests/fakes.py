"""A stand-in for worker processes that runs on a clock of its own."""

import re

import numpy as np

from ortperf.engine.machines.local import LocalMachine
from ortperf.engine.measure import measure
from ortperf.engine.output_pass import OutputPass
from ortperf.engine.runners.interface import Refused
from ortperf.engine.watcher import Watcher
from ortperf.runtime.arrays import write_arrays
from ortperf.schema.measurement import Block, Queue
from ortperf.schema.options import Stopping, Traffic
from ortperf.schema.plan import Case, InputSize, ModelFile, Plan, Study, Workload
from ortperf.studies.result import Result
from ortperf.worker import protocol

MS = 1_000_000


def workload(sizes):
    """A data set for each entry. Equal entries are sets of equal shape."""
    distinct = sorted(set(sizes))
    return Workload(
        sets=len(sizes),
        set_names=[f"set{index}" for index in range(len(sizes))],
        sizes=[InputSize(inputs={"x": [size]}, size_bytes=4 * size) for size in distinct],
        size_of_set=[distinct.index(size) for size in sizes],
    )


class World:
    """`latency(worker)` gives the nanoseconds of the worker's next run, or None for a failure.

    As in a real process, the first two runs are slower, by `cold_factor`. `events` records what the engine asked for.
    """

    def __init__(self, latency, seed=0, process_spread=0.0, sizes=(1,), callers=1, cold_factor=2, load_ns=10 * MS):
        self.latency = latency
        self.process_spread = process_spread
        self.sizes = list(sizes)
        self.callers = callers
        self.cold_factor = cold_factor
        self.load_ns = load_ns
        self.rng = np.random.default_rng(seed)
        self.now = 0
        self.events = []
        self.workers = []
        self.last_worker = None
        self.worker_type = FakeWorker
        self.built_in_providers = ["cpu"]
        self.output = lambda worker, data_set: np.float32([1 + data_set])

    def start_runner(self, case):
        self.workers.append(
            self.worker_type(self, case, round=sum(other.label == case.label for other in self.workers))
        )
        return self.workers[-1]

    def measure(self, labels="a", groups=None, study=None, seed=0, watcher=None, spent_s=0.0, adapt=None, **stopping):
        """`adapt` may change each Case."""
        model = ModelFile(source="m", path="m", sha256="0", size_bytes=1)
        traffic = Traffic(callers=self.callers)
        plan = Plan(
            cases=[Case(label=label, model=model, workload=workload(self.sizes), traffic=traffic) for label in labels],
            groups=groups or [list(range(len(labels)))],
            stopping=Stopping(**stopping),
            study=study or Study(),
            seed=seed,
        )
        for case in plan.cases:
            case.session.threads = 1
            case.input_options.seed = seed
            if adapt:
                adapt(case)
        machine = LocalMachine(self.start_runner, self.clock)
        measurement = measure(plan, machine, watcher=watcher, spent_s=spent_s, clock=self.clock)
        self.timed_until = self.now
        OutputPass(machine, watcher or Watcher()).check(measurement)
        machine.rest()
        return Result.of(measurement)

    def clock(self):
        return self.now

    def compare(self, labels="ab", limit=None, **options):
        study = Study(kind="compare", pairs=[(0, index) for index in range(1, len(labels))], fail_above=limit)
        return self.measure(labels, study=study, **{"precision": limit / 3 if limit else 0.005} | options)


class FakeWorker:
    """A Runner. `data_set` and `size` are those of the run in progress, and `sizes_met` those of the earlier ones."""

    process_ids = (0,)

    def __init__(self, world, case, round):
        self.world = world
        self.case = case
        self.label = case.label
        self.round = round
        self.runtime_version = "1.0.0"
        self.runs = 0
        self.runs_since_switch = 0
        self.data_set = 0
        self.sizes_met = set()
        self.suspended = False
        self.closed = False
        self.factor = np.exp(world.rng.normal(0, world.process_spread))

    @property
    def size(self):
        return self.world.sizes[self.data_set]

    def _event(self, name, took_ns=0):
        self.world.events.append((name, self.label, self.round))
        self.world.now += took_ns

    def submit(self, request, limit_s):
        """The request is served when its reply is awaited, by the method that is named after it."""
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", type(request).__name__).lower()
        return lambda: getattr(self, name)(request)

    def start(self, request):
        self._event("start", 30 * MS)
        return protocol.Started(runtime_version=self.runtime_version, rss_bytes=10**6)

    def load(self, request):
        self._event("load", self.world.load_ns)
        return protocol.Loaded(load_ns=self.world.load_ns, rss_bytes=10**6)

    def feed(self, request):
        self._event("feed")
        self.rotation = request.rotation

    def _run(self, data_set, callers=1):
        """Callers overlap perfectly, so each run takes its share of the clock."""
        self.data_set = data_set
        self.runs_since_switch = self.runs_since_switch + 1 if self.world.last_worker is self else 0
        self.world.last_worker = self
        latency_ns = self.world.latency(self)
        if latency_ns is None:
            raise Refused("it broke")
        latency_ns = int(latency_ns * self.factor * (self.world.cold_factor if self.runs < 2 else 1))
        self.runs += 1
        self.sizes_met.add(self.size)
        self.world.now += latency_ns // callers
        return latency_ns

    def _assert_alone(self):
        assert not self.suspended
        others = [other for other in self.world.workers[-8:] if other is not self]
        assert all(other.suspended or other.closed or not other.runs for other in others)

    def time(self, request):
        self._assert_alone()
        self._event("time")
        callers = 1 if request.one_caller else self.world.callers
        settled = self.world.now + request.settle_ns
        settling_ns = []
        while self.world.now < settled or len(settling_ns) < request.least_settle_runs:
            settling_ns.append(self._run(self.data_set, callers))
        block = self._open_loop(request) if request.rate else self._closed_loop(request, callers)
        state = {"session_runs": self.runs, "process_cpu_ns": 10**18, "peak_rss_bytes": 10**6 * max(self.sizes_met)}
        return protocol.Timed(block=block, lead_in_ns=[], tokens=[], settling_ns=settling_ns, **state)

    def stop_timing(self):
        return None

    def _block(self, samples, start, **fields):
        totals = {"total_ns": sum(samples), "cpu_ns": sum(samples), "wall_ns": self.world.now - start}
        return Block(
            count=len(samples), min_ns=min(samples), max_ns=max(samples), samples_ns=samples, **totals, **fields
        )

    def _closed_loop(self, request, callers):
        order = request.data_sets or self.rotation
        start = self.world.now
        end = start + (request.duration_ns or 10**18)
        samples, data_sets = [], []
        while len(samples) != request.runs and (len(samples) < callers or self.world.now < end):
            data_sets.append(order[(request.first_run + len(samples)) % len(order)])
            samples.append(self._run(data_sets[-1], callers))
        return self._block(samples, start, data_sets=data_sets if len(self.world.sizes) > 1 else [])

    def _open_loop(self, request):
        """Poisson arrivals at one caller, for a duration. The queue drains in full."""
        start = due = self.world.now
        latencies, services = [], []
        while (due := due + int(self.world.rng.exponential(1e9 / request.rate))) < start + request.duration_ns:
            self.world.now = max(self.world.now, due)
            services.append(self._run(0))
            latencies.append(self.world.now - due)
        waits = [latency - service for latency, service in zip(latencies, services, strict=True)]
        queue = Queue(
            unfinished=0,
            service_total_ns=sum(services),
            service_max_ns=max(services),
            service_ns=services,
            waiting_ns=waits,
            lateness_ns=[],
        )
        return self._block(latencies, start, queue=queue)

    def end_profile(self, request):
        return [""]

    def save_outputs(self, request):
        self._event("save outputs")
        for data_set in request.data_sets:
            if request.run_again or data_set != self.data_set or not self.runs:
                self._run(data_set)
        write_arrays(request.path, [{"y": self.world.output(self, index)} for index in request.data_sets], [])
        return len(request.data_sets)

    def read_placement(self, request):
        nodes = {self.case.session.provider: 1}
        return protocol.Placement(
            nodes_by_provider=nodes, bound_memories=[], built_in_providers=self.world.built_in_providers
        )

    def keep_on(self, cpu):
        self.cpu = cpu

    def set_suspended(self, suspended):
        self.suspended = suspended

    def close(self):
        self.closed = True
