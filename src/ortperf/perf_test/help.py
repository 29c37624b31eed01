"""The drop-in command's help."""

import textwrap

from ortperf.perf_test.flags import FLAGS, dashed

_HELP_COLUMN = 20  # Where the descriptions start in the help.
_LINE_COLUMNS = 100
# The most used options of each provider. All that -i gives goes to the provider, whose own manual lists the rest.
_PROVIDER_OPTIONS = {
    "cuda": "device_id gpu_mem_limit cudnn_conv_algo_search enable_cuda_graph prefer_nhwc use_tf32",
    "tensorrt": (
        "device_id trt_fp16_enable trt_int8_enable trt_int8_calibration_table_name trt_max_workspace_size "
        "trt_min_subgraph_size trt_engine_cache_enable trt_engine_cache_path trt_timing_cache_enable "
        "trt_dla_enable trt_dla_core trt_cuda_graph_enable"
    ),
    "nvtensorrtrtx": "device_id nv_max_workspace_size enable_cuda_graph",
    "openvino": "device_type precision num_of_threads num_streams cache_dir load_config disable_dynamic_shapes",
    "dnnl": "use_arena num_of_threads",
    "acl": "enable_fast_math",
    "dml": "performance_preference device_filter disable_metacommands enable_graph_capture",
    "coreml": "ModelFormat MLComputeUnits RequireStaticInputShapes EnableOnSubgraphs ModelCacheDirectory",
    "nnapi": "NNAPI_FLAG_USE_FP16 NNAPI_FLAG_USE_NCHW NNAPI_FLAG_CPU_DISABLED NNAPI_FLAG_CPU_ONLY (with no value)",
    "qnn": (
        "backend_type backend_path profiling_level htp_performance_mode htp_graph_finalization_optimization_mode "
        "vtcm_mb soc_model htp_arch enable_htp_fp16_precision"
    ),
    "snpe": "runtime priority buffer_type enable_init_cache",
    "migraphx": "device_id migraphx_fp16_enable migraphx_int8_enable",
    "rocm": "device_id gpu_mem_limit tunable_op_enable",
    "xnnpack": "intra_op_num_threads",
    "vitisai": "config_file",
    "webgpu": "preferredLayout enableGraphCapture storageBufferCacheMode validationMode",
}


def help_text() -> str:
    lines = ["usage: onnxruntime_perf_test [options] model_path [result_file]", ""]
    for flag in FLAGS.values():
        usage = f"  {dashed(flag.name)} {flag.metavar}".rstrip()
        if len(usage) < _HELP_COLUMN - 1:
            lines.append(usage.ljust(_HELP_COLUMN) + flag.help)
        else:
            lines += [usage, " " * _HELP_COLUMN + flag.help]
    lines += ["", "Providers for -e, with their main options for -i:"]
    for provider, options in _PROVIDER_OPTIONS.items():
        name = f"  {provider}".ljust(_HELP_COLUMN)
        lines += textwrap.wrap(options, _LINE_COLUMNS, initial_indent=name, subsequent_indent=" " * _HELP_COLUMN)
    lines += ["", "Example: onnxruntime_perf_test -I -r 100 -x 1 model.onnx"]
    return "\n".join(lines)
