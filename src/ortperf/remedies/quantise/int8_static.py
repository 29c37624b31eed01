"""Quantises weights and data to 8 bits, with ranges that it learns from samples of the data."""


def int8_static(source: str, target: str, large: bool, samples: str, op_types: list[str] | None) -> None:
    from types import SimpleNamespace

    import numpy as np
    import onnx
    from onnxruntime.quantization import QuantType, quantize_static

    feeds: dict[str, dict[str, object]] = {}
    for key, array in np.load(samples).items():  # A key is a sample's number, a slash and an input's name.
        number, _, name = key.partition("/")
        feeds.setdefault(number, {})[name] = array
    remaining = iter(feeds.values())
    model = onnx.load(source)
    quantize_static(
        model,
        target,
        SimpleNamespace(get_next=lambda: next(remaining, None)),
        op_types_to_quantize=op_types,
        activation_type=QuantType.QUInt8,
        per_channel=max(entry.version for entry in model.opset_import) >= 13,
        use_external_data_format=large,
    )
