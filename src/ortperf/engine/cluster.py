"""A Dask cluster as the `map` of the engine. A machine gets one round at a time, and unlike machines are kept apart."""

import contextlib
import logging
import os
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from ortperf.engine import cluster_node
from ortperf.engine.jobs import Job, Round
from ortperf.errors import MissingExtra, OrtperfError, RuntimeFailure, unknown_name
from ortperf.files import digest_of
from ortperf.schema.measurement import Machine, Replicate
from ortperf.schema.plan import Case

_PIECE_BYTES = 16 << 20
_POLL_S = 0.25
_MOST_TRIES = 4  # A round that takes its machine down must not take the whole cluster.


class Station(NamedTuple):
    """A Dask worker. Workers on one host with the same CPUs are one machine, and have one `name`."""

    address: str
    host: str
    name: str
    machine: Machine

    @property
    def kind(self) -> str:
        return repr(self.machine.kind)


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise MissingExtra("--cluster", "cluster") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self._dask: Any = distributed
        try:
            self._client = self._dask.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError, TimeoutError, TypeError) as error:
            raise RuntimeFailure(
                f"No Dask scheduler answers at {address}. Start one with 'dask scheduler'. ({error})"
            ) from None
        self._known: dict[str, Station] = {}
        self._digests: dict[str, str] = {}
        try:
            with contextlib.suppress(TimeoutError):
                self._client.wait_for_workers(1, timeout=10)
            if not self._stations():
                raise RuntimeFailure(
                    f"The scheduler at {address} has no worker. Start one with 'dask worker {address}'."
                )
        except BaseException:
            self._client.close()
            raise
        self._usual_kind = Counter(
            kind for kind, _ in {(each.kind, each.name): 0 for each in self._known.values()}
        ).most_common(1)[0][0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(Exception):
            self._client.close(timeout=1)

    def _call(self, address: str, function: Callable[..., Any], *arguments: object) -> Any:
        return self._client.run(function, *arguments, workers=[address])[address]

    def _stations(self) -> list[Station]:
        try:
            addresses = sorted(self._client.nthreads())
        except Exception as error:  # Dask's errors have no common base.
            raise RuntimeFailure(f"The Dask scheduler has gone ({error}).") from None
        for address in (each for each in addresses if each not in self._known):
            try:
                host, machine = self._call(address, cluster_node.identify)
            except OSError:
                continue
            except Exception as error:
                raise RuntimeFailure(
                    f"The Dask worker {address} cannot run ortperf. Install the same version there. ({error})"
                ) from None
            station = Station(address, host, host, machine)
            twins = [each for each in self._known.values() if each.host == host]
            name = next(
                (each.name for each in twins if each.kind == station.kind),
                f"{host}-{len(twins) + 1}" if twins else host,
            )
            self._known[address] = station._replace(name=name)
        return [self._known[address] for address in addresses if address in self._known]

    def machines(self, wanted: Sequence[str]) -> list[str]:
        names = sorted({each.name for each in self._known.values()})
        for name in wanted:
            if name not in [*names, "all"]:
                raise unknown_name("machine", name, ["all", *names])
        return names if "all" in wanted else list(wanted)

    @property
    def usual(self) -> list[Station]:
        """The machines of the commonest kind, which measure whatever names no machine."""
        return list({each.name: each for each in self._known.values() if each.kind == self._usual_kind}.values())

    def _suitable(self, case: Case, alive: list[Station]) -> list[Station]:
        named = [each for each in alive if each.name == case.machine]
        kind = next((each.kind for each in self._known.values() if each.name == case.machine), self._usual_kind)
        return named or [each for each in alive if each.kind == kind]

    def _send(self, job: Job, address: str) -> dict[str, cluster_node.Bundle]:
        bundles, sources = dict[str, cluster_node.Bundle](), dict[str, str]()
        for member in job.members:
            for path in member.case.travelling_files():
                beside = member.case.model.external_files if path == member.case.model.path else []
                for name in (os.path.basename(path), *beside):
                    file = os.path.join(os.path.dirname(path), name)
                    digest = self._digests[file] = self._digests.get(file) or digest_of(file)
                    bundles.setdefault(path, {})[name], sources[digest] = digest, file
        for digest in self._call(address, cluster_node.lacking, list(sources)):
            transfer = secrets.token_hex(4)
            with open(sources[digest], "rb") as content:
                while piece := content.read(_PIECE_BYTES):
                    self._call(address, cluster_node.receive, digest, transfer, piece)
            self._call(address, cluster_node.receive, digest, transfer, b"")
        return bundles

    def _failed(self, job: Job, why: str) -> Round:
        machine = next(
            (each for each in self._known.values() if each.name == job.members[0].case.machine), self.usual[0]
        ).machine
        replicates = [
            Replicate(case=each.index, round=job.round, machine=machine, model_sha256=each.case.model.sha256, error=why)
            for each in job.members
        ]
        return Round(group=job.group, replicates=replicates)

    def map(self, run: Callable[[Job], Round], jobs: Sequence[Job]) -> Iterator[Round]:
        """Yields the rounds as they finish. `run` is bound to this process, so each machine uses its own."""
        waiting, running, tries = list(jobs), dict[Any, tuple[Job, Station]](), Counter[int]()
        trouble, finished = "no suitable machine is left", threading.Event()
        try:
            while waiting or running:
                alive = self._stations()
                for job in list(waiting):
                    suitable, busy = (
                        self._suitable(job.members[0].case, alive),
                        {each.host for _, each in running.values()},
                    )
                    if not suitable or tries[job.group] >= _MOST_TRIES:
                        waiting.remove(job)
                        yield self._failed(job, f"The cluster could not run this round: {trouble}.")
                    elif free := [each for each in suitable if each.host not in busy]:
                        station = free[(job.round + tries[job.group]) % len(free)]
                        tries[job.group] += 1
                        try:
                            future = self._client.submit(
                                cluster_node.run_here,
                                job,
                                self._send(job, station.address),
                                workers=[station.address],
                                pure=False,
                            )
                        except (OSError, KeyError) as error:
                            trouble = str(error)
                            continue
                        waiting.remove(job)
                        running[future] = job, station
                        future.add_done_callback(lambda _: finished.set())
                    elif len(busy) >= len({each.host for each in alive}):
                        break
                if running and finished.wait(_POLL_S):
                    finished.clear()
                for future, (job, station) in list(running.items()):
                    if future.done() or station not in alive:
                        del running[future]
                        try:
                            done = future.result(timeout=10 if future.done() else 0.01)
                        except OrtperfError:
                            raise
                        except Exception as error:
                            trouble = f"{station.name} was lost ({error or type(error).__name__})"
                            future.cancel()
                            waiting.insert(0, job)
                        else:
                            yield done
        except RuntimeFailure as error:
            yield from (self._failed(job, str(error)) for job in [*waiting, *(job for job, _ in running.values())])
        finally:
            for future in running:
                future.cancel()
