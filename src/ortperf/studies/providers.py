"""Which providers really load? The runtime lists some that cannot, so each is tried on a small model."""

from typing import Any

from msgspec.structs import replace

from ortperf.engine import probes
from ortperf.errors import RuntimeFailure
from ortperf.files import scratch_folder
from ortperf.model.builtin import add_one
from ortperf.runtime.libraries import find_library
from ortperf.runtime.options import installed_plugin, resolve_options
from ortperf.runtime.providers import PROVIDERS, short_name
from ortperf.schema.options import SessionOptions
from ortperf.schema.summary import ProviderState, Survey
from ortperf.studies.options import Options


def _try(name: str, model: str, session: SessionOptions) -> ProviderState:
    try:
        probes.ports(model, resolve_options(replace(session, provider=name))[0])
    except RuntimeFailure as error:
        return ProviderState(name=name, status="fails", detail=str(error))
    return ProviderState(name=name, status="loads")


def survey_providers(**options: Any) -> Survey:
    session = resolve_options(Options.read(options).session)[0]
    version = probes.runtime_version(session)
    in_build = probes.built_in_providers(session)
    installed = {name: library for name in PROVIDERS if (library := installed_plugin(name))}
    has_devices = int(version.split(".")[1]) >= 22
    try:
        devices = probes.devices(replace(session, plugins=session.plugins or installed)) if has_devices else []
    except RuntimeFailure:
        if session.plugins:
            raise
        devices = probes.devices(session)  # The installed plugin's own row says why it fails.
    present = {*in_build, *installed, *(short_name(device.name) for device in devices)}
    with scratch_folder() as scratch:
        model = scratch / "add.onnx"
        model.write_bytes(add_one([2, 2]))
        states = [
            _try(name, str(model), session)
            if name in present
            else ProviderState(name=name, status="absent", detail=f"comes with {PROVIDERS[name].source}")
            for name in dict.fromkeys([*PROVIDERS, *(short_name(device.name) for device in devices)])
        ]
    return Survey(runtime_version=version, library=find_library(session.runtime), providers=states, devices=devices)
