"""Keeps the values of options such as `--config my.api_token=...` out of everything that is shown or saved."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from ortperf.schema.measurement import Measurement
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Plan
from ortperf.schema.recording import Recording

MASK = "***"

_SECRET_KEY = re.compile(r"(?i:token|key|secret|password|passwd|credentials?)(?![a-z])")
_SHORTEST_LONE_SECRET = 6  # A shorter value is masked only beside its key, since it may be in any text by chance.
_REPLICATE_TEXTS = ("error", "check_error", "load_warnings")  # The runtime may quote an option in these.

Secrets = dict[str, set[str]]  # The values of each key.


def _entries(session: SessionOptions) -> Iterator[tuple[str, str]]:
    for entries in (session.config, session.run_config, session.provider_options, *session.more_providers.values()):
        yield from entries.items()


def _secrets_in(plan: Plan) -> Secrets:
    secrets: Secrets = {}
    for case in plan.cases:
        for key, value in _entries(case.session):
            if _SECRET_KEY.search(key) and value not in ("", MASK):
                secrets.setdefault(key, set()).add(value)
    return secrets


def _masked_text(text: str, secrets: Secrets) -> str:
    for key, values in secrets.items():
        longest_first = sorted(values, key=len, reverse=True)
        value = f"(?:{'|'.join(map(re.escape, longest_first))})"
        # The drop-in command joins a key to its value with a bar, and --vary lists values with commas.
        text = re.sub(rf"({re.escape(key)}[=|]){value}(?:,{value})*", rf"\g<1>{MASK}", text)
        for secret in longest_first:
            if len(secret) >= _SHORTEST_LONE_SECRET and not secret.isdecimal():
                text = re.sub(rf"(?<![\w/]){re.escape(secret)}(?![\w/])", MASK, text)
    return text


def _names_secret(name: object, secrets: Secrets) -> bool:
    """A varied setting has its option before the key, as in config.KEY."""
    return name in secrets or str(name).partition(".")[2] in secrets


def _masked(item: Any, secrets: Secrets) -> Any:
    if isinstance(item, str):
        return _masked_text(item, secrets)
    if isinstance(item, list | tuple):
        return [_masked(part, secrets) for part in item]
    if isinstance(item, dict):
        return {
            name: MASK if isinstance(value, str) and _names_secret(name, secrets) else _masked(value, secrets)
            for name, value in item.items()
        }
    return item


def without_secrets(measurement: Measurement) -> Measurement:
    """A copy with the values masked, or the Measurement itself if it has none."""
    secrets = _secrets_in(measurement.plan)
    if not secrets:
        return measurement
    plan = msgspec.convert(_masked(msgspec.to_builtins(measurement.plan), secrets), Plan)
    replicates = [
        replace(replicate, **{name: _masked(getattr(replicate, name), secrets) for name in _REPLICATE_TEXTS})
        for replicate in measurement.replicates
    ]
    return Measurement(plan=plan, replicates=replicates)


def _masked_command(words: list[str]) -> list[str]:
    """Such as --api-key VALUE and TOKEN=VALUE."""
    masked = []
    for previous, word in zip(["", *words], words, strict=False):
        key, sign, _ = word.partition("=")
        if sign and key.replace("-", "_").isidentifier() and _SECRET_KEY.search(key):
            word = f"{key}={MASK}"
        elif previous.startswith("-") and "=" not in previous and _SECRET_KEY.search(previous):
            word = word if word.startswith("-") or word.isdecimal() else MASK
        masked.append(word)
    return masked


def _masked_options(options: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _masked_options(value) if isinstance(value, dict) else MASK if _SECRET_KEY.search(key) else value
        for key, value in options.items()
    }


def recording_without_secrets(recording: Recording) -> Recording:
    return replace(
        recording,
        command=_masked_command(recording.command),
        models=[replace(model, options=_masked_options(model.options)) for model in recording.models],
        earlier=recording.earlier and recording_without_secrets(recording.earlier),
    )
