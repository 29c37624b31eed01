"""Speech models on recordings."""

import json

import decoders
import numpy as np
import pytest
import soundfile
import zoo

import ortperf as library
from ortperf.inputs.files.log_mel import MelSettings, log_mel

HERTZ = 16_000
SECONDS = 1.5, 0.5
SPECIAL = "<|startoftranscript|>", "<|notimestamps|>"
FEATURES = {
    "preprocessor_config.json": {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 30},
    "audio_processor_config.json": {
        "feature_extraction": {"sequence": [{"operation": {"type": "LogMelSpectrum", "attrs": {"chunk_size": 30}}}]}
    },
}
# What transformers 4.57 makes of `chirp(1.5)`, by the number of bands: the mean, and values by band and frame.
REFERENCE = {
    80: (-0.64795, {(5, 0): 1.15844, (11, 75): 0.9382, (41, 40): 1.27977, (72, 140): 1.14243, (79, 149): -0.09813}),
    128: (-0.59976, {(5, 0): 1.14038, (66, 40): 1.31099, (115, 140): 1.19956, (3, 2999): -0.60808}),
}


def chirp(seconds):
    times = np.arange(int(seconds * HERTZ)) / HERTZ
    return (0.3 * np.sin(2 * np.pi * (200 + 2000 * times) * times) + 0.05 * np.sin(2 * np.pi * 440 * times)).astype("f")


@pytest.mark.parametrize("bands", REFERENCE)
def test_log_mel_features_are_those_of_transformers(bands):
    mean, values = REFERENCE[bands]
    features = log_mel(chirp(1.5), MelSettings(bands=bands))
    assert features.mean() == pytest.approx(mean, abs=1e-4)
    assert {place: features[place] for place in values} == pytest.approx(values, abs=1e-4)


@pytest.fixture(params=FEATURES)
def listener(request, tmp_path):
    folder = decoders.save_encoder_decoder(tmp_path / "listener")
    encoder = """(float[batch, 80, 3000] input_features) => (float[batch, 80, 16] last_hidden_state) {
        last_hidden_state = MatMul(input_features, w) }"""
    zoo.save(zoo.parse(encoder, w=zoo.floats(3000, 16, scale=1e-4)), folder / "encoder_model.onnx")
    (folder / "preprocessor_config.json").unlink()
    (folder / request.param).write_text(json.dumps(FEATURES[request.param]))
    (folder / "config.json").write_text(json.dumps({"decoder_start_token_id": 48, "eos_token_id": 0}))
    decoders.save_tokenizer(folder, SPECIAL)
    return folder


@pytest.fixture
def clips(tmp_path):
    (tmp_path / "clips").mkdir()
    for number, seconds in enumerate(SECONDS):
        soundfile.write(tmp_path / f"clips/{number}.wav", chirp(seconds), HERTZ)
    return tmp_path / "clips"


def test_the_real_time_factor_is_on_the_true_lengths(listener, clips):
    (case,) = library.generate(listener, inputs=clips / "0.wav", runs=4, tokens=5, threads=1).summary.cases
    assert case.generation.audio_s == SECONDS[0]
    assert case.stream.real_time_factor.value == pytest.approx(case.latency_s.mean.value / SECONDS[0], rel=0.01)


def test_padded_features_are_said_to_be_assumed_full(listener):
    summary = library.generate(listener, runs=2, tokens=5).summary
    (case,) = summary.cases
    assert case.stream.real_time_factor.value == pytest.approx(case.latency_s.median.value / 30)
    assert any("assumes 30 s" in note for note in summary.notes)


def test_the_error_rate_is_against_the_transcripts(listener, clips, tmp_path):
    options = {"inputs": clips, "runs": 2, "tokens": 5, "threads": 1}
    heard = library.generate(listener, **options).plan.cases[0].workload.generation.transcripts
    (tmp_path / "said.txt").write_text(f"{heard[0]}\n{heard[1]} more\n")
    (case,) = library.generate(listener, labels=tmp_path / "said.txt", **options).summary.cases
    assert case.quality.metrics["error_rate"].value == pytest.approx(1 / (len(" ".join(heard).split()) + 1))
