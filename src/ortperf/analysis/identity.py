"""What makes two Cases the same one, and what makes two rounds unlike."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from ortperf.schema.declaration import declared, option_words
from ortperf.schema.inputs import Setting
from ortperf.schema.measurement import Conditions
from ortperf.schema.options import InputOptions
from ortperf.schema.plan import OLD_VERSION, Case
from ortperf.units import byte_size

# These options hold paths, of which only the last part is the same from day to day.
_PATH_OPTIONS = ("inputs", "custom-ops", "runtime", "plugin")


def numbered_if_equal(labels: Sequence[str]) -> list[str]:
    """Adds ' (2)' to the second of two equal labels, and so on."""
    seen: Counter[str] = Counter()
    numbered = []
    for label in labels:
        seen[label] += 1
        numbered.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return numbered


def path_tails(paths: Sequence[str]) -> list[str]:
    """The fewest last parts of the paths that tell them apart."""
    parts = [tuple(os.path.normpath(path).replace(os.sep, "/").split("/")) for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        tails = ["/".join(path[-depth:]) for path in parts]
        if len(set(tails)) == len(set(parts)):
            break
    return tails


def _option_settings(options: Struct) -> Iterator[tuple[str, str]]:
    """What differs from the defaults, named as --vary names it."""
    for option, entry, word in option_words(options):
        text = os.path.basename(os.path.normpath(word)) if option.name in _PATH_OPTIONS else word
        yield f"{option.name}.{entry}" if entry else option.name, text


def case_settings(case: Case) -> dict[str, str]:
    """Every option of the Case that is not at its default, whether it was varied or given once."""
    settings: dict[str, str] = {}
    for options in (case.sequence, case.input_options, case.session, case.traffic):
        for name, text in _option_settings(options):
            settings[name] = f"{settings[name]},{text}" if name in settings else text
    for key, value in case.settings.items():
        if key.replace("_", "-") in _PATH_OPTIONS:  # Varied paths may end alike.
            settings[key.replace("_", "-")] = str(value)
    if case.machine:
        settings["machine"] = case.machine
    if case.workload.is_chain:
        settings["then"] = ",".join(path_tails([model.source for model in case.models])[1:])
    if case.recipe:
        settings["remedy"] = "+".join(case.recipe.remedies)
    if case.role == OLD_VERSION:
        settings["version"] = "old"
    return settings


def case_keys(cases: Sequence[Case]) -> list[str]:
    """Such as 'model.onnx dim.batch=8 threads=1'. Order, date, stopping and the model's content are no part of it."""
    names = path_tails([case.model.source for case in cases])
    return [
        " ".join([name, *(f"{key}={text}" for key, text in sorted(case_settings(case).items()))])
        for name, case in zip(names, cases, strict=True)
    ]


def varied_inputs(settings: dict[str, Setting]) -> dict[str, Setting]:
    """Those of a Case's varied settings that change its data."""
    spellings = {name for option in declared(InputOptions) if option.field != "fix_dims" for name in option.spellings}
    spellings |= {"prompt", "tokens", "chat", "until_end"}
    return {key: value for key, value in settings.items() if key.partition(".")[0].replace("-", "_") in spellings}


def changed_conditions(before: Conditions, after: Conditions) -> list[str]:
    """Such as ['runtime (1.24.4 and 1.32.0)']."""
    facts: list[tuple[str, object, object]] = [
        ("runtime", before.runtime_version, after.runtime_version),
        ("threads", before.threads, after.threads),
    ]
    for name, fact in before.machine.kind.items():
        if fact == after.machine.kind[name]:
            continue
        if name == "gpu" and not (before.machine.gpu and after.machine.gpu):  # Format 1 did not record it.
            continue
        if name == "memory_bytes":
            sizes = byte_size(before.machine.memory_bytes), byte_size(after.machine.memory_bytes)
            facts.append(("the machine's memory", *sizes))
        else:
            facts.append((f"the machine's {name.replace('_', ' ')}", fact, after.machine.kind[name]))
    return [name if isinstance(old, list) else f"{name} ({old} and {new})" for name, old, new in facts if old != new]


def changed_case(before: Case, after: Case) -> list[str]:
    """What two Cases differ in, as far as their timings go."""
    old = case_settings(before)
    new = case_settings(after)
    changes = [
        f"{name} ({old.get(name, 'not set')} and {new.get(name, 'not set')})"
        for name in sorted(old | new)
        if old.get(name) != new.get(name)
    ]
    if not changes and before.session != after.session:
        changes.append("the libraries that the session loads")
    if not changes and not before.has_data_of(after):
        changes.append("the input data")
    if before.model.sha256 != after.model.sha256:
        changes.append("the model file")
    elif before.model.size_bytes != after.model.size_bytes or _has_other_weights(before, after):
        changes.append("the model's external data")
    return changes


def _has_other_weights(before: Case, after: Case) -> bool:
    """Format 1 has no hashes of external data."""
    return bool(before.model.external_sha256) and before.model.external_sha256 != after.model.external_sha256
