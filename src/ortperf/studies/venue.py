"""Where a study's rounds run: here, or on a Dask cluster."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ortperf.engine.cluster import Cluster
from ortperf.engine.host import describe_machine
from ortperf.engine.measure import Map
from ortperf.errors import UsageError
from ortperf.schema.measurement import Machine
from ortperf.schema.plan import Plan


class Venue(NamedTuple):
    map: Map
    machine: Machine
    width: int  # The rounds that can run at once.
    names: list[str]  # The machines that --vary asked for.

    def spread(self, plan: Plan) -> Plan:
        """The whole Plan once for each named machine."""
        if not self.names:
            return plan
        size = len(plan.cases)
        starts = range(0, size * len(self.names), size)
        cases = [
            replace(
                case, machine=name, label=f"{case.label} machine={name}", settings=case.settings | {"machine": name}
            )
            for name in self.names
            for case in plan.cases
        ]
        plan.study.pairs = [(start + base, start + case) for start in starts for base, case in plan.study.pairs]
        return replace(
            plan, cases=cases, groups=[[start + index for index in group] for start in starts for group in plan.groups]
        )


@contextlib.contextmanager
def venue(address: str | None, machines: Sequence[str] = ()) -> Iterator[Venue]:
    if address is None:
        if machines:
            raise UsageError("--vary machine needs --cluster.")
        yield Venue(map, describe_machine(), 1, [])
        return
    with Cluster(address) as cluster:
        yield Venue(cluster.map, cluster.usual[0].machine, len(cluster.usual), cluster.machines(machines))
