"""A Case's settings, ready to paste. Users' text goes in only as a quoted literal."""

import shlex

from ortperf.runtime.opening import config_entries
from ortperf.runtime.providers import PROVIDERS
from ortperf.schema.declaring import as_flags
from ortperf.schema.plan import Case

_LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "layout": "ENABLE_LAYOUT"}


def flags(case: Case) -> str:
    return shlex.join([*as_flags(case.session), *as_flags(case.traffic)]) or "(none)"


def python(case: Case) -> str:
    session = case.session
    name = PROVIDERS[session.provider].runtime_name if session.provider in PROVIDERS else session.provider
    values = {
        "intra_op_num_threads": session.threads,
        "inter_op_num_threads": session.inter_threads,
        "execution_mode": session.parallel and "ort.ExecutionMode.ORT_PARALLEL",
        "graph_optimization_level": session.opt_level in _LEVELS
        and f"ort.GraphOptimizationLevel.ORT_{_LEVELS[session.opt_level]}",
        "enable_cpu_mem_arena": session.no_arena and "False",
        "enable_mem_pattern": session.no_memory_pattern and "False",
    }
    lines = ["import onnxruntime as ort", "", "options = ort.SessionOptions()"]
    lines += [f"options.{key} = {value}" for key, value in values.items() if value]
    lines += [f"options.add_session_config_entry({key!r}, {value!r})" for key, value in config_entries(session).items()]
    lines += [
        f"options.add_free_dimension_override_by_name({key!r}, {size})" for key, size in session.fixed_dims.items()
    ]
    lines += [f"options.register_custom_ops_library({library!r})" for library in session.custom_ops]
    lines += [
        f"ort.register_execution_provider_library({key!r}, {library!r})" for key, library in session.plugins.items()
    ]
    if session.plugins:
        lines += [
            f"devices = [each for each in ort.get_ep_devices() if each.ep_name == {name!r}]",
            f"options.add_provider_for_devices(devices[:1], {session.provider_options!r})",
        ]
    providers = (
        ""
        if session.plugins
        else f", providers=[{(name, session.provider_options) if session.provider_options else name!r}]"
    )
    lines.append(f"session = ort.InferenceSession({case.model.path!r}, options{providers})")
    return "\n".join(
        lines + ([f"# Call session.run from {case.traffic.callers} threads."] if case.traffic.callers > 1 else [])
    )
