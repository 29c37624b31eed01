"""A Dask cluster as the Machines of a study. A machine gets one round at a time, and unlike machines are kept apart."""

import contextlib
import logging
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar, cast

from ortperf.engine.jobs import AnyJob, Round
from ortperf.engine.machines import dask_node as cluster_node
from ortperf.engine.machines.interface import Progress
from ortperf.engine.machines.transfer import parcel_of, send
from ortperf.errors import MissingExtra, OrtperfError, RuntimeFailure, UsageError, unknown_name
from ortperf.schema.measurement import Machine, Replicate
from ortperf.schema.plan import Case

T = TypeVar("T")
_Future = Any  # Dask has no type hints.

_ANSWER_TIMEOUT_S = 10  # The longest wait for the scheduler, for its first worker, or for a finished round to arrive.
_LOST_NODE_TIMEOUT_S = 0.01  # A round whose node has gone is not waited for.
_CLOSE_TIMEOUT_S = 1  # A scheduler that has gone must not hold up the report.
_POLL_S = 0.25  # A lost node does not end its round's future, so the nodes are listed again this often.
_MOST_TRIES = 4  # A round that takes its machine down must not take the whole cluster.


class ClusterNode(NamedTuple):
    """A Dask worker. Workers on one host with the same CPUs are one machine, and have one `name`."""

    address: str
    host: str
    name: str
    machine: Machine

    @property
    def kind(self) -> str:
        """Times from machines of one kind may be pooled."""
        return repr(self.machine.kind)


def _check_encryption(address: str, security: Any) -> None:
    uses_tls = address.startswith(("tls://", "wss://"))
    if security.require_encryption and not uses_tls:
        raise UsageError(f"Dask's settings here require encryption, and {address} has none. Give the tls:// address.")
    if uses_tls and not security.tls_ca_file:
        raise UsageError(f"{address} needs certificates. Name them in Dask's settings, under distributed.comm.tls.")


def _is_not_a_lost_result(record: logging.LogRecord) -> bool:
    """If a worker goes while its result is fetched, Dask leaves a failed task behind, which asyncio then reports."""
    return not (record.exc_info and type(record.exc_info[1]).__name__ == "AllExit")


def _silence_dask() -> None:
    """A lost round runs again, and any other failure gets our own message."""
    for name in ("distributed", "distributed.client"):  # The second has a level of its own.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").addFilter(_is_not_a_lost_result)


def _connect(address: str) -> Any:
    """Returns a Dask client. Dask is an optional dependency, and has no type hints."""
    try:
        import distributed
    except ImportError:
        raise MissingExtra("--cluster", "cluster") from None
    _silence_dask()
    client_class: Any = distributed.Client
    _check_encryption(address, distributed.Security())  # type: ignore[no-untyped-call,unused-ignore]
    try:
        return client_class(address, timeout=_ANSWER_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TimeoutError, TypeError, RuntimeError) as error:
        raise RuntimeFailure(
            f"No Dask scheduler answers at {address}. Start one with 'dask scheduler'. ({error})"
        ) from None


class Cluster:
    """A connection to a Dask scheduler, and what is known of its workers."""

    def __init__(self, address: str) -> None:
        self._client = _connect(address)
        self._id = secrets.token_hex(8)
        self._node_by_address: dict[str, ClusterNode] = {}  # Every node that was ever seen, lost ones too.
        try:
            self._wait_for_first_node(address)
        except BaseException:
            self._client.close()
            raise
        kind_by_machine = {node.name: node.kind for node in self._known_nodes}
        self._usual_kind, _ = Counter(kind_by_machine.values()).most_common(1)[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(Exception):
            self._client.close(timeout=_CLOSE_TIMEOUT_S)

    def run(self, jobs: Sequence[AnyJob], progress: Progress) -> Iterator[Round]:
        for finished in self._dispatch(jobs):
            for replicate in finished.replicates:
                for block in replicate.blocks:
                    progress.on_block(replicate.case, block)
            for _ in range(finished.replicates[0].sets_checked or 0):
                progress.on_set_checked()
            yield finished

    def rest(self) -> None:
        """A node keeps no process between jobs."""

    def _dispatch(self, jobs: Sequence[AnyJob]) -> Iterator[Round]:
        dispatcher = _Dispatcher(self, jobs)
        try:
            while dispatcher.unfinished_jobs:
                live_nodes = self.live_nodes()
                yield from dispatcher.start_waiting_jobs(live_nodes)
                dispatcher.wait()
                yield from dispatcher.collect_rounds(live_nodes)
        except RuntimeFailure as error:
            for job in dispatcher.unfinished_jobs:
                yield self.failed_round(job, str(error))
        finally:
            dispatcher.cancel_running_jobs()

    def names(self, wanted: Sequence[str]) -> list[str]:
        names = sorted({node.name for node in self._known_nodes})
        for name in wanted:
            if name != "all" and name not in names:
                raise unknown_name("machine", name, ["all", *names])
        return names if "all" in wanted else list(wanted)

    @property
    def usual(self) -> list[Machine]:
        return [node.machine for node in self._usual_nodes]

    @property
    def _usual_nodes(self) -> list[ClusterNode]:
        """One node of each machine of the commonest kind. These measure the Cases that name no machine."""
        node_by_name = {node.name: node for node in self._known_nodes if node.kind == self._usual_kind}
        return list(node_by_name.values())

    def live_nodes(self) -> list[ClusterNode]:
        """Asks the scheduler for its workers, and identifies those that are new."""
        try:
            addresses = sorted(self._client.nthreads())
        except Exception as error:  # Dask's errors have no common base.
            raise RuntimeFailure(f"The Dask scheduler has gone ({error}).") from None
        for address in addresses:
            if address not in self._node_by_address:
                self._add_node(address)
        return [self._node_by_address[address] for address in addresses if address in self._node_by_address]

    def suitable_nodes(self, case: Case, live_nodes: list[ClusterNode]) -> list[ClusterNode]:
        """The nodes of the machine that the Case names. If that is lost, machines of its kind stand in."""
        named_nodes = [node for node in live_nodes if node.name == case.machine]
        if named_nodes:
            return named_nodes
        kind = self._reference_node(case).kind
        return [node for node in live_nodes if node.kind == kind]

    def submit(self, job: AnyJob, node: ClusterNode) -> _Future:
        """Sends the files that the node lacks, and starts the round there."""
        parcel = parcel_of(member.case for member in job.members)
        reserve = partial(self._call, node.address, cluster_node.reserve, self._id)
        send(parcel, reserve, partial(self._call, node.address, cluster_node.receive, self._id))
        arguments = (job, parcel.bundles, self._id)
        return self._client.submit(cluster_node.run_here, *arguments, workers=[node.address], pure=False)

    def stop_rounds(self, node: ClusterNode) -> None:
        """Ends what this connection runs on a node. Dask cannot cancel a task that has begun."""
        with contextlib.suppress(Exception):  # The node may have gone.
            self._call(node.address, cluster_node.stop_rounds, self._id)

    def failed_round(self, job: AnyJob, message: str) -> Round:
        machine = self._reference_node(job.members[0].case).machine
        replicates = [
            Replicate(
                case=member.index,
                round=job.round,
                machine=machine,
                model_sha256=member.case.model.sha256,
                error=message,
            )
            for member in job.members
        ]
        return Round(group=job.group, replicates=replicates)

    @property
    def _known_nodes(self) -> list[ClusterNode]:
        return list(self._node_by_address.values())

    def _reference_node(self, case: Case) -> ClusterNode:
        """A node, perhaps a lost one, that shows what kind of machine the Case needs."""
        for node in self._known_nodes:
            if node.name == case.machine:
                return node
        return self._usual_nodes[0]

    def _call(self, address: str, function: Callable[..., T], *arguments: object) -> T:
        """Calls a function on one worker, and waits for what it returns."""
        reply_by_address = self._client.run(function, *arguments, workers=[address])
        return cast(T, reply_by_address[address])

    def _wait_for_first_node(self, scheduler: str) -> None:
        with contextlib.suppress(TimeoutError):
            self._client.wait_for_workers(1, timeout=_ANSWER_TIMEOUT_S)
        if not self.live_nodes():
            raise RuntimeFailure(
                f"The scheduler at {scheduler} has no worker. Start one with 'dask worker {scheduler}'."
            )

    def _add_node(self, address: str) -> None:
        try:
            host, machine = self._call(address, cluster_node.identify)
        except OSError:
            return  # It is asked again when the scheduler next lists it.
        except Exception as error:
            raise RuntimeFailure(
                f"The Dask worker {address} cannot run ortperf. Install the same version there. ({error})"
            ) from None
        self._node_by_address[address] = ClusterNode(address, host, self._machine_name(host, machine), machine)

    def _machine_name(self, host: str, machine: Machine) -> str:
        """The host's name, with a number if the host already has workers and all are of other kinds."""
        nodes_on_host = [node for node in self._known_nodes if node.host == host]
        for node in nodes_on_host:
            if node.kind == repr(machine.kind):
                return node.name
        return f"{host}-{len(nodes_on_host) + 1}" if nodes_on_host else host


class _RunningJob(NamedTuple):
    job: AnyJob
    node: ClusterNode


class _Dispatcher:
    """The Jobs of one call of `Cluster.run`: it gives them to free nodes, and queues again those that are lost."""

    def __init__(self, cluster: Cluster, jobs: Sequence[AnyJob]) -> None:
        self._cluster = cluster
        self._waiting = list(jobs)
        self._running: dict[_Future, _RunningJob] = {}
        self._tries_by_group: Counter[int] = Counter()
        self._last_problem = "no suitable machine is left"
        self._job_finished = threading.Event()

    @property
    def unfinished_jobs(self) -> list[AnyJob]:
        return self._waiting + [running.job for running in self._running.values()]

    def start_waiting_jobs(self, live_nodes: list[ClusterNode]) -> Iterator[Round]:
        """Starts each Job that has a free node. Yields a failed Round for each Job that can never run."""
        live_hosts = {node.host for node in live_nodes}
        for job in list(self._waiting):
            suitable_nodes = self._cluster.suitable_nodes(job.members[0].case, live_nodes)
            busy_hosts = {running.node.host for running in self._running.values()}
            free_nodes = [node for node in suitable_nodes if node.host not in busy_hosts]
            if not suitable_nodes or self._tries_by_group[job.group] >= _MOST_TRIES:
                self._waiting.remove(job)
                yield self._cluster.failed_round(job, f"The cluster could not run this round: {self._last_problem}.")
            elif free_nodes:
                self._start(job, self._choose_node(job, free_nodes))
            elif len(busy_hosts) >= len(live_hosts):
                return

    def _choose_node(self, job: AnyJob, free_nodes: list[ClusterNode]) -> ClusterNode:
        """Each round, and each new try, moves on to the next node."""
        turn = job.round + self._tries_by_group[job.group]
        return free_nodes[turn % len(free_nodes)]

    def _start(self, job: AnyJob, node: ClusterNode) -> None:
        """The Job keeps waiting if the node is lost while its files are sent."""
        self._tries_by_group[job.group] += 1
        try:
            future = self._cluster.submit(job, node)
        except (OSError, KeyError) as error:
            self._last_problem = str(error)
            return
        self._waiting.remove(job)
        self._running[future] = _RunningJob(job, node)
        future.add_done_callback(lambda _: self._job_finished.set())

    def wait(self) -> None:
        """Returns when a Job finishes, or when it is time to look for lost nodes."""
        if self._running and self._job_finished.wait(_POLL_S):
            self._job_finished.clear()

    def collect_rounds(self, live_nodes: list[ClusterNode]) -> Iterator[Round]:
        """Yields the finished Rounds. A Job whose node was lost goes to the front of the queue."""
        for future, (job, node) in list(self._running.items()):
            if not future.done() and node in live_nodes:
                continue
            del self._running[future]
            try:
                finished = future.result(timeout=_ANSWER_TIMEOUT_S if future.done() else _LOST_NODE_TIMEOUT_S)
            except OrtperfError:
                raise
            except Exception as error:
                self._last_problem = f"{node.name} was lost ({str(error) or type(error).__name__})"
                future.cancel()
                self._waiting.insert(0, job)
            else:
                yield finished

    def cancel_running_jobs(self) -> None:
        for future, running in self._running.items():
            future.cancel()
            self._cluster.stop_rounds(running.node)
