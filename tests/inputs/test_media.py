"""People's own files: text, pictures and sound."""

import json

import numpy as np
import onnx
import pytest
import soundfile
import zoo
from driving import codes
from PIL import Image
from readers import WORDS, column, encoder, save_tokenizer, seeing
from zoo import floats

import ortperf as library
from ortperf.errors import InputError
from ortperf.schema import limits

A, B, C = 4, 5, 6


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.txt", "a b c\nb\n"),
        ("in.TXT", "\ufeff\r\n a b c \r\n\r\nb"),
        ("in.jsonl", '{"id": "z", "Text": "a b c"}\n\n"b"\n'),
        ("in.jsonl", '{"review": "a b c", "stars": 1}\n{"review": "b"}'),
        ("in.csv", "Reviews\n\nid;text\n1;a b c\n2;b\n"),
        ("in.csv", "a b c\nb\n"),
    ],
)
def test_text_becomes_tokens(prepare, tmp_path, name, content):
    save_tokenizer(tmp_path)
    (tmp_path / name).write_bytes(content.encode())
    workload, sets = prepare(encoder(), name)
    assert column(sets, "input_ids") == [[[2, A, B, C, 3]], [[2, B, 3]]]
    assert (workload.guessed, workload.generated) == ({}, False)


def test_text_is_cut_to_the_models_limit_and_pairs_have_segments(prepare, tmp_path):
    save_tokenizer(tmp_path)
    (tmp_path / "in.jsonl").write_text('"a a a a a a a a a"\n{"query": "a", "passage": "b"}')
    workload, sets = prepare(encoder(), "in.jsonl")
    assert column(sets, "input_ids") == [[[2, *[A] * 6, 3]], [[2, A, 3, B, 3]]]
    assert sets[1]["token_type_ids"].tolist() == [[0, 0, 0, 1, 1]]
    assert "Cut 1 of them to 8 tokens" in workload.notes[0]


@pytest.mark.parametrize(("shape", "dims"), [("batch, length", {"batch": 2}), ("2, length", {})])
def test_batches_are_padded_and_masked(prepare, tmp_path, shape, dims):
    save_tokenizer(tmp_path)
    (tmp_path / "in.txt").write_text("a b\nc\nb")
    _, sets = prepare(encoder(shape), "in.txt", dims=dims)
    assert column(sets, "input_ids") == [[[2, A, B, 3], [2, C, 3, 0]], [[2, B, 3, 0], [2, A, B, 3]]]
    assert sets[0]["attention_mask"].tolist() == [[1, 1, 1, 1], [1, 1, 1, 0]]


def test_a_fixed_length_is_padded_to(prepare, tmp_path):
    save_tokenizer(tmp_path)
    (tmp_path / "in.txt").write_text("a")
    for model, dims in ((encoder("1, 5"), {}), (encoder(), {"length": 5})):
        _, sets = prepare(model, "in.txt", dims=dims)
        assert column(sets, "attention_mask") == [[[1, 1, 1, 0, 0]]]


def test_arrays_are_regrouped_with_the_mask_that_they_leave_out(prepare, tmp_path):
    zoo.save_npz_sets(tmp_path / "sets", [{"input_ids": np.full((1, length), A)} for length in (1, 3)])
    _, sets = prepare(encoder(), "sets", dims={"batch": 2})
    assert column(sets, "attention_mask") == [[[1, 0, 0], [1, 1, 1]]]


def test_the_batch_is_swept_on_real_data(tmp_path):
    save_tokenizer(tmp_path)
    (tmp_path / "in.txt").write_text("a b\nc\nb\na")
    model = zoo.save(encoder(), tmp_path / "m.onnx")
    cases = library.sweep(model, inputs=tmp_path / "in.txt", vary={"dim.batch": [1, 4]}, runs=4).summary.cases
    assert [(case.data_sets.count, case.inputs["input_ids"].shape[0]) for case in cases] == [(4, 1), (1, 4)]


def test_compared_models_use_their_own_tokenizer_or_else_the_firsts(tmp_path):
    models = [zoo.save(encoder(), tmp_path / name / "m.onnx") for name in "abc"]
    save_tokenizer(tmp_path / "a")
    save_tokenizer(tmp_path / "b", [*WORDS[:4], *reversed(WORDS[4:])])
    (tmp_path / "in.txt").write_text("a b\nc")
    own, borrowed = library.compare(models, inputs=tmp_path / "in.txt", runs=2).summary.comparisons
    assert (own.max_abs_error > 0, borrowed.max_abs_error, bool(own.different_work)) == (True, 0, False)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.txt", "é".encode("latin-1"), "not in the encoding UTF-8"),
        ("in.txt", "a".encode("utf-16-le"), "UTF-16"),
        ("in.txt", b"\n \n", "holds no text"),
        ("in.jsonl", b'"a"\n{"text": ', "line 2, is no whole JSON"),
        ("in.jsonl", b'{"u": "a", "v": "b"}', "has the fields u and v"),
        ("in.csv", b"u,v\na,b", "--column"),
        ("in.png", b"", "no input of .* takes an image"),
        ("in.json", b"{}", "no arrays"),
        ("in.npz", b"PK\x05\x06" + bytes(18), "no arrays"),
        ("in.npz", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
    ],
)
def test_files_that_cannot_be_used_name_the_cause(prepare, tmp_path, name, content, message):
    save_tokenizer(tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepare(encoder(), name)


def test_a_missing_or_foreign_tokenizer_is_refused(prepare, tmp_path):
    (tmp_path / "in.txt").write_text("far")
    with pytest.raises(InputError, match=r"no tokenizer\.json"):
        prepare(encoder(), "in.txt")
    save_tokenizer(tmp_path, [*WORDS, "far"])
    with pytest.raises(InputError, match="another model's tokenizer"):
        prepare(encoder(), "in.txt")


def test_a_model_of_strings_gets_the_lines(prepare, tmp_path):
    (tmp_path / "in.txt").write_text("é, b\nc", "utf-8")
    _, sets = prepare(
        zoo.parse("(string[?, 1] s) => (string[?, 1] y) { y = Identity(s) }"), "in.txt", dims={"batch": 2}
    )
    assert column(sets, "s") == [[["é, b"], ["c"]]]


def save_picture(path, width=20, height=10, colour=(255, 0, 51)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (width, height), colour).save(path)


@pytest.mark.parametrize(
    ("declared", "shape", "pixel"),
    [
        ("float[1, 3, 8, 6]", (1, 3, 8, 6), lambda x: x[0, :, 0, 0] * 255),
        ("float[N, 8, 6, 3]", (1, 8, 6, 3), lambda x: x[0, 0, 0] * 255),
        ("uint8[8, 6, 3]", (8, 6, 3), lambda x: x[0, 0]),
        ("float[3, 8, 6]", (3, 8, 6), lambda x: x[:, 0, 0] * 255),
    ],
)
def test_pictures_are_laid_out_as_the_model_says(prepare, tmp_path, declared, shape, pixel):
    save_picture(tmp_path / "in.png")
    _, (values,) = prepare(seeing(declared), "in.png")
    assert values["x"].shape == shape
    np.testing.assert_allclose(pixel(values["x"]), [255, 0, 51], atol=1e-4)


def test_a_picture_is_cropped_and_normalised_as_its_preprocessor_says(prepare, tmp_path):
    settings = {"size": {"shortest_edge": 10}, "do_center_crop": True, "crop_size": {"height": 8, "width": 8}}
    settings |= {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.25, 0.25, 0.25]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    pixels = np.random.default_rng(0).integers(256, size=(10, 20, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "in.png")
    workload, (values,) = prepare(seeing("float[N, 3, height, width]"), "in.png")
    np.testing.assert_allclose(values["x"][0], (pixels[1:9, 6:14].transpose(2, 0, 1) / 255 - 0.5) / 0.25, atol=1e-6)
    assert (workload.guessed, workload.dim_sources["height"]) == ({}, "configuration")


def test_a_folder_of_pictures_keeps_a_guessed_size_flagged(prepare, tmp_path):
    for name in ("cats/1.JPG", "cats/2.png", "dogs/deep/3.webp"):
        save_picture(tmp_path / "in" / name)
    (tmp_path / "in" / "labels.csv").write_text("cat\ndog")
    workload, sets = prepare(seeing("float[N, 3, height, width]"), "in")
    assert (len(sets), workload.guessed) == (3, {"height": 224, "width": 224})
    assert "labels.csv" in workload.notes[0]
    assert "0..1" in workload.notes[1]


def test_a_large_folder_is_sampled(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", 5)
    zoo.save_npz_sets(tmp_path / "in", [{"x": floats(2, seed=seed)} for seed in range(40)])
    first, again, other = (prepare(seeing("float[2]"), "in", seed=seed)[0] for seed in (0, 0, 1))
    assert first.set_names == again.set_names == sorted(first.set_names) != other.set_names
    assert "sample of 5 of the 40 files" in first.notes[0]


def test_folders_with_other_files_in_them(prepare, tmp_path):
    model = zoo.parse("(float[2] x, int64[1] ids) => (float[1] y) { y = Gather(x, ids) }")
    (tmp_path / "one").mkdir()
    for name, value in {"x": floats(2), "ids": [1], "labels": [7]}.items():
        np.save(tmp_path / "one" / f"{name}.npy", value)
    workload, sets = prepare(model, "one")
    assert (column(sets, "ids"), workload.notes) == ([[1]], ["Left out of one: labels.npy."])
    (tmp_path / "two" / "old").mkdir(parents=True)
    for name in ("s1.npy", "s2.npy", "old/s.npy"):
        np.save(tmp_path / "two" / name, floats(2))
    workload, _ = prepare(seeing("float[2]"), "two")
    assert (workload.set_names, workload.notes) == (["s1.npy", "s2.npy"], ["Left out of two: old/."])


def hearing(shape="N, L"):
    text = f"(float[{shape}] x, int64[N] lengths) => (float[?,?,?] y) {{ u = Unsqueeze(x, one) y = Conv(u, w) }}"
    model = zoo.parse(text, one=[1], w=floats(2, 1, 4))
    onnx.helper.set_model_props(model, {"sample_rate": "8000"})
    return model


def test_recordings_are_mixed_down_and_batched_with_their_lengths(prepare, tmp_path):
    (tmp_path / "in").mkdir()
    soundfile.write(tmp_path / "in" / "a.wav", np.full((10, 2), [0.5, 0]), 8000)
    soundfile.write(tmp_path / "in" / "b.flac", np.full(6, 0.5), 8000)
    _, (values,) = prepare(hearing(), "in", dims={"N": 2})
    assert values["x"].tolist() == [[0.25] * 10, [0.5] * 6 + [0] * 4]
    assert values["lengths"].tolist() == [10, 6]


def test_a_wrong_sample_rate_names_both(prepare, tmp_path):
    soundfile.write(tmp_path / "in.wav", np.zeros(10), 44100)
    with pytest.raises(InputError, match=r"44100 Hz.*8000 Hz"):
        prepare(hearing(), "in.wav")


def test_sound_is_cut_into_chunks_that_overlap_by_the_hop(prepare, tmp_path):
    samples = np.arange(1, 401, dtype=np.float32) / 512
    soundfile.write(tmp_path / "in.wav", samples, 8000, "FLOAT")
    _, sets = prepare(hearing("N, 192"), "in.wav", hop=0.016)
    padded = np.concatenate([np.zeros(64), samples])
    assert column(sets, "x") == [[padded[start : start + 192].tolist()] for start in (0, 128, 256)]


@pytest.mark.slow
def test_minilm_gets_the_tokens_of_its_own_tokenizer(tmp_path):
    (tmp_path / "in.txt").write_text("Hello, Wörld!\n" + "word " * 600, "utf-8")
    result = library.run(zoo.MINILM, inputs=tmp_path / "in.txt", runs=2)
    assert [size.inputs["input_ids"] for size in result.summary.cases[0].sizes] == [[1, 6], [1, 512]]
    assert result.summary.cases[0].inputs["input_ids"].values == "101..7592"
    assert "guessed-size" not in codes(result.summary)


@pytest.mark.slow
def test_silero_streams_a_recording(corpus, tmp_path):
    soundfile.write(tmp_path / "in.wav", floats(16000, scale=0.1), 16000)
    model = corpus / "streams" / "silero_vad.onnx"
    result = library.stream(model, inputs=tmp_path / "in.wav", shapes={"input": "1x576"}, hop="32ms", runs=40)
    assert result.plan.cases[0].workload.sets == 31


def test_a_text_is_a_prompt_for_a_decoder(prepare, tmp_path):
    text = """(int64[B, S] input_ids, float[B, P, 4] past) => (float[B, S, 4] y, float[B, ?, 4] present) {
        y = Gather(table, input_ids) present = Concat<axis=1>(past, y) }"""
    save_tokenizer(tmp_path)
    (tmp_path / "in.txt").write_text("a b")
    workload, (values,) = prepare(zoo.parse(text, table=floats(len(WORDS), 4)), "in.txt")
    assert (values["input_ids"].shape, values["past"].shape, workload.guessed) == ((1, 4), (1, 0, 4), {})


RAMP = np.tile(np.linspace(0, 1, 8), (8, 1))


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("float.tiff", Image.fromarray(RAMP.astype(np.float32))),
        ("deep.pgm", Image.fromarray((65535 * RAMP).astype(np.uint16))),
        ("deep.png", Image.fromarray((65535 * RAMP).astype(np.uint16))),
        ("black.png", Image.fromarray(np.dstack([0 * RAMP, 255 * (1 - RAMP)]).astype(np.uint8))),
        ("white.png", Image.fromarray(np.dstack([255 + 0 * RAMP, 255 * RAMP]).astype(np.uint8))),
    ],
)
def test_a_deep_or_transparent_picture_looks_as_in_a_viewer(prepare, tmp_path, name, picture):
    picture.save(tmp_path / name)
    _, (values,) = prepare(seeing("float[1, 3, 8, 8]"), name)
    np.testing.assert_allclose(values["x"][0, 0], RAMP, atol=0.01)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_picture_with_no_known_white_is_refused(prepare, tmp_path, dtype):
    Image.fromarray((1000 * RAMP).astype(dtype)).save(tmp_path / "in.tiff")
    with pytest.raises(InputError, match="0 to 1000, have no known white"):
        prepare(seeing("float[1, 3, 8, 8]"), "in.tiff")


@pytest.mark.parametrize("folder", ["in", "in/cats"])
def test_files_of_an_unknown_kind_are_said_to_be_left_out(prepare, tmp_path, folder):
    save_picture(tmp_path / folder / "1.png")
    for number in range(9):
        (tmp_path / folder / f"{number}.HEIC").touch()
    workload, _ = prepare(seeing("float[1, 3, 8, 8]"), "in")
    assert workload.notes[0] == "Left out of in: 0.HEIC, 1.HEIC, 2.HEIC and 6 more."


@pytest.mark.parametrize(
    ("processor", "settings", "named"),
    [
        ("DPT", {"keep_aspect_ratio": True, "do_pad": False}, "keep_aspect_ratio in"),
        ("Sam", {"size": {"longest_edge": 8}, "do_pad": True}, "do_pad and size"),
        ("EfficientNet", {"include_top": True}, "include_top"),
        ("Levit", {}, "LevitImageProcessor"),
        ("Detr", {"do_pad": True, "format": "coco_detection"}, None),
        ("ViT", {"processor_class": "ViTProcessor"}, None),
    ],
)
def test_a_setting_that_is_not_followed_is_named(prepare, tmp_path, processor, settings, named):
    settings = {"image_processor_type": f"{processor}ImageProcessor", "size": {"height": 8, "width": 8}} | settings
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    save_picture(tmp_path / "in.png")
    (note,) = prepare(seeing("float[1, 3, 8, 8]"), "in.png")[0].notes
    assert (named or "as preprocessor_config.json says") in note
    assert ("'ortperf record'" in note, "json says" in note) == (bool(named), not named)


def test_a_batch_that_cannot_fit_is_refused_before_it_is_made(prepare, tmp_path):
    (tmp_path / "in.csv").write_text("1,2,3")
    with pytest.raises(InputError, match="batch of 1,000,000,000 holds"):
        prepare(seeing("float[N, 3]"), "in.csv", dims={"N": 10**9})
