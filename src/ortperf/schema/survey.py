"""What `ortperf providers` finds."""

from typing import Literal

from msgspec import Struct


class ProviderState(Struct, kw_only=True):
    name: str
    status: Literal["loads", "fails", "absent"]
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
