"""The session options in genai_config.json. The user's own come first."""

from collections.abc import Collection

from msgspec.structs import replace

from ortperf.model.config import GENAI, Config, section, size_in
from ortperf.schema import limits
from ortperf.schema.options import SessionOptions

_THREADS = {"intra_op_num_threads": "threads", "inter_op_num_threads": "inter_threads"}
_SWITCHES = {"enable_cpu_mem_arena": "no_arena", "enable_mem_pattern": "no_memory_pattern"}
_ENTRIES = "config_entries"


def with_genai_options(
    session: SessionOptions, config: Config, given: Collection[str]
) -> tuple[SessionOptions, list[str]]:
    """Also gives a note on what was taken. `given` are the fields that the user set or varied."""
    settings = section(section(config.genai, "decoder"), "session_options")
    fields: dict[str, object] = {
        field: min(count, limits.THREADS) for key, field in _THREADS.items() if (count := size_in(settings, key))
    }
    fields |= {field: True for key, field in _SWITCHES.items() if settings.get(key) is False}
    fields = {field: value for field, value in fields.items() if field not in given}
    # Later versions of the file have the entries beside the other settings. An entry's key always has a dot.
    listed = section(settings, _ENTRIES) | {key: value for key, value in settings.items() if "." in key}
    entries = {key: str(value) for key, value in listed.items() if key not in session.config}
    taken = [*(f"{field}={value}" for field, value in fields.items()), *entries]
    notes = [f"From {GENAI}: {', '.join(taken)}."] if taken else []
    return replace(session, config=entries | session.config, **fields), notes
