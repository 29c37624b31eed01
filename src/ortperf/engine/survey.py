"""Which providers really load? The runtime lists some that cannot, so each is tried on a small model."""

import contextlib

from msgspec.structs import replace

from ortperf.engine import probes
from ortperf.errors import RuntimeFailure
from ortperf.files import scratch_folder
from ortperf.model.builtin import add_one_model
from ortperf.runtime.libraries import find_library
from ortperf.runtime.options import installed_plugin, resolve_options
from ortperf.runtime.providers import PROVIDERS, short_name
from ortperf.schema.options import SessionOptions
from ortperf.schema.survey import DeviceInfo, ProviderState, Survey

_FIRST_VERSION_WITH_DEVICES = 22


def _try_provider(name: str, model: str, session: SessionOptions) -> ProviderState:
    try:
        session, _ = resolve_options(replace(session, provider=name))
        probes.ports(model, session)
    except RuntimeFailure as error:
        return ProviderState(name=name, status="fails", detail=str(error))
    return ProviderState(name=name, status="loads")


def _devices(session: SessionOptions, version: str, installed_plugins: dict[str, str]) -> list[DeviceInfo]:
    minor_version = int(version.split(".")[1])
    if minor_version < _FIRST_VERSION_WITH_DEVICES:
        return []
    if session.plugins:
        return probes.devices(session)
    return probes.devices(replace(session, plugins=_those_that_register(session, installed_plugins)))


def _those_that_register(session: SessionOptions, plugins: dict[str, str]) -> dict[str, str]:
    """The row of a plugin that does not says why."""
    working = {}
    for name, library in plugins.items():
        with contextlib.suppress(RuntimeFailure):
            probes.devices(replace(session, plugins={name: library}))
            working[name] = library
    return working


def survey(session: SessionOptions) -> Survey:
    session, _ = resolve_options(session)
    version = probes.runtime_version(session)
    installed_plugins = {name: library for name in PROVIDERS if (library := installed_plugin(name, session.runtime))}
    devices = _devices(session, version, installed_plugins)
    with_devices = [short_name(device.name) for device in devices]
    present = {*probes.built_in_providers(session), *installed_plugins, *with_devices}
    # A plugin may offer further names, such as OpenVINO's AUTO. Only a user who gives --plugin can choose those.
    names = dict.fromkeys([*PROVIDERS, *with_devices] if session.plugins else PROVIDERS)
    states = []
    with scratch_folder() as scratch:
        model = scratch / "add.onnx"
        model.write_bytes(add_one_model([2, 2]))
        for name in names:
            if name in present:
                states.append(_try_provider(name, str(model), session))
            else:
                states.append(ProviderState(name=name, status="absent", detail=f"comes with {PROVIDERS[name].source}"))
    return Survey(runtime_version=version, library=find_library(session.runtime), providers=states, devices=devices)
