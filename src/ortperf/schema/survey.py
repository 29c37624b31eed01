"""What `ortperf providers` finds: the execution providers and devices of a runtime."""

from typing import Literal

from msgspec import Struct

from ortperf.schema.target import LOCAL

ProviderStatus = Literal["loads", "fails", "absent"]


class ProviderState(Struct, kw_only=True):
    name: str
    status: ProviderStatus
    detail: str = ""


class DeviceInfo(Struct, kw_only=True):
    name: str
    vendor: str
    kind: str
    metadata: dict[str, str]


class Survey(Struct, kw_only=True):
    runtime_version: str
    library: str
    providers: list[ProviderState]
    devices: list[DeviceInfo]
    target: str = LOCAL
