"""Each scorer, on numbers whose right figures are known."""

import json
from pathlib import Path

import numpy as np
import pytest
from judging import judge

from ortperf.errors import InputError
from ortperf.schema.figures import loss_clause
from ortperf.stats.examples import ratio_over_examples

# What scikit-learn, jiwer and transformers give for these arrays. Their versions are in the file.
LIBRARIES = json.loads((Path(__file__).parents[1] / "fixtures/library-figures.json").read_text())
RNG = np.random.default_rng(0)


def test_accuracy_equals_scikit_learns():
    known = LIBRARIES["accuracy"]
    quality = judge("classes", known["logits"], labels=known["labels"], class_count=5)
    assert quality.metrics["accuracy"].value == pytest.approx(known["accuracy"])
    assert (quality.loss, quality.examples, len(quality.worst)) == (None, 40, 10)


def as_ctc(text, symbols):
    """Every symbol lasts two frames, and a blank follows it."""
    frames = [index for letter in text for index in (symbols.index(letter), symbols.index(letter), 0)]
    return np.eye(len(symbols))[frames]


@pytest.mark.parametrize(("rate", "space"), [("wer", "|"), ("cer", " ")])
def test_error_rates_equal_jiwers(rate, space):
    known = LIBRARIES["error_rates"]
    symbols = ["_", space, *"abcdefghijklmnopqrstuvwxyz"]
    outputs = [as_ctc(text.replace(" ", space), symbols) for text in known["hypotheses"]]
    quality = judge("sequence", outputs, labels=known["references"], classes=symbols, blank=0)
    assert quality.metrics["error_rate"].value == pytest.approx(known[rate])


def test_a_transcript_is_judged_by_its_words():
    known = LIBRARIES["error_rates"]
    sides = ([np.array(text, object) for text in known[side]] for side in ("references", "hypotheses"))
    assert judge("sequence", *sides).loss.value == pytest.approx(known["wer"])


def test_perplexity_equals_that_of_transformers():
    known = LIBRARIES["perplexity"]
    quality = judge("language", known["logits"], inputs={"ids": [known["token_ids"]]}, tokens="ids")
    assert quality.metrics["perplexity"].value == pytest.approx(known["perplexity"], rel=1e-5)


def test_the_loss_of_a_decoder_follows_from_its_divergence():
    quality = judge("language", [np.log([[0.5, 0.5]])], [np.log([[0.9, 0.1]])])
    divergence = 0.5 * np.log(0.5 / 0.9) + 0.5 * np.log(0.5 / 0.1)
    assert (quality.metrics["kl"].value, quality.loss.value) == pytest.approx((divergence, np.expm1(divergence)))


def test_with_labels_the_loss_is_in_points_and_a_gain_is_negative():
    right, wrong = [1.0, 0], [0.0, 1]
    quality = judge("classes", [right, wrong, wrong, right], [wrong, right, right, right], [0] * 4, class_count=2)
    assert (quality.loss.value, quality.metrics["agreement"].value) == (-0.25, 0.25)
    assert (quality.worst[0].data_set, quality.worst[0].reference, quality.worst[0].answer) == ("row 0", "0", "1")
    assert loss_clause(quality).startswith(f"gains 25.0% ({-quality.loss.high:.1%} to ")


def test_an_unknown_class_names_its_row():
    with pytest.raises(InputError, match=r"row 0 has the label 'bird'.*cat, dog"):
        judge("classes", [[1.0, 0]], labels=["bird"], classes=["cat", "dog"])


def test_tags_leave_out_padding():
    masks = {"mask": [[1, 1, 0, 0]]}
    assert (
        judge("sequence", [np.eye(3)[[0, 1, 1, 1]]], [np.eye(3)[[0, 2, 2, 2]]], inputs=masks, mask="mask").loss.value
        == 0.5
    )


def yolo(*boxes):
    """Each box is a centre's x, a class and a score."""
    output = np.zeros((6, 20))
    for column, (x, kind, score) in enumerate(boxes):
        output[:4, column] = x, 50, 20, 20
        output[4 + kind, column] = score
    return output


@pytest.mark.parametrize(
    ("boxes", "loss"),
    [
        ([(51, 0, 0.8), (50, 0, 0.7), (200, 1, 0.5)], 0),  # The second is suppressed.
        ([(50, 0, 0.9)], 1 / 3),
        ([(50, 1, 0.9), (200, 1, 0.9)], 1 / 2),
        ([(62, 0, 0.9), (200, 1, 0.2)], 1),
    ],
)
def test_detections_are_matched_by_class_and_place(boxes, loss):
    assert judge("detection", [yolo((50, 0, 0.9), (200, 1, 0.9))], [yolo(*boxes)]).loss.value == pytest.approx(loss)


def test_every_layout_of_boxes_gives_the_same_answer():
    finished = np.float32([[40, 40, 60, 60, 0.9, 1]] + [[0] * 6] * 9)
    with_objectness = np.float32([[50, 50, 20, 20, 0.9, 0.1, 0.9]] + [[0] * 7] * 20)
    for output in (finished, with_objectness, yolo((50, 1, 0.9))):
        assert judge("detection", [output], [np.zeros_like(output)]).worst[0].reference == "1 of class 1"


@pytest.mark.parametrize(("kind", "nothing"), [("detection", yolo()), ("scores", np.zeros(9)), ("audio", np.zeros(99))])
def test_nothing_to_compare_is_no_loss(kind, nothing):
    quality = judge(kind, [nothing], [nothing])
    assert quality.loss is None and quality.unjudged


def test_scores_are_found_beside_pixels():
    reference = np.vstack([RNG.uniform(50, 600, (4, 100)), RNG.random((8, 100))])
    quality = judge("scores", [reference], [np.vstack([reference[:4], np.zeros((8, 100))])], joined_axis=0)
    assert quality.loss.value == 1


def test_an_embedding_must_keep_its_direction_and_its_length():
    vectors = RNG.normal(size=(30, 16))
    turned = vectors + 0.1 * RNG.normal(size=vectors.shape)
    cosines = (vectors * turned).sum(1) / np.linalg.norm(vectors, axis=1) / np.linalg.norm(turned, axis=1)
    assert judge("embedding", vectors, turned).loss.value == pytest.approx(1 - cosines.min(), rel=1e-3)
    doubled = judge("embedding", vectors, 2 * vectors)
    assert (doubled.loss.value, doubled.metrics["neighbours_kept"].value) == pytest.approx((0.5, 1))
    assert judge("embedding", vectors, np.ones_like(vectors)).metrics["neighbours_kept"].value < 0.6


def test_a_shift_of_phase_is_not_heard():
    time = np.arange(16000)
    wave, shifted = np.sin(0.3 * time), np.cos(0.3 * time)
    assert judge("audio", [wave], [shifted]).loss.value < 0.05
    assert judge("audio", [wave], [wave / 2]).loss.value == pytest.approx(0.5)
    assert "samples" in judge("audio", [wave], [wave[:-1]]).unjudged


def test_a_small_column_does_not_hide_behind_a_large_one():
    values = RNG.normal(size=(200, 2)) * [1000, 0.01]
    assert judge("values", values, values + np.array([0, 0.005])).loss.value == pytest.approx(
        0.005 / values[:, 1].std()
    )


def test_one_number_for_an_output_is_judged_against_its_spread():
    values = RNG.normal(100, 2, (100, 1))
    assert judge("values", values, values + 1).loss.value == pytest.approx(1 / values.std())
    labels = (values[:, 0] + 1).tolist()
    assert judge("values", values, values - 0.5, labels).loss.value == pytest.approx(0.5)
    assert judge("values", [[1, 2, 3, 4]], [[1, 2, 3, 5]]).loss.value == 0.25


@pytest.mark.parametrize("kind", ["classes", "scores", "embedding", "language", "audio", "values"])
def test_one_nan_is_a_total_loss(kind):
    values = RNG.random((50, 8))
    broken = values.copy()
    broken[7, 2] = np.nan
    assert judge(kind, values, values).loss.value == 0
    quality = judge(kind, values, broken)
    assert (quality.loss.value, quality.worst[0].data_set, quality.metrics) == (1, "row 7", {})


def shares(chance):
    return lambda rng, count: (rng.random(count) < chance, np.ones(count), 0, 1, chance)


def changes(rng, count):
    return rng.choice([1, -1, 0], count, p=[0.03, 0.01, 0.96]), np.ones(count), -1, 1, 0.02


def word_errors(rng, count):
    words = rng.integers(3, 30, count)
    return rng.binomial(words, rng.beta(0.2, 3.8, count)), words, 0, 1, 0.05


def divergences(rng, count):
    return rng.lognormal(0, 1, count), np.ones(count), 0, None, np.exp(0.5)


@pytest.mark.parametrize("count", [20, 100, 400])
@pytest.mark.parametrize(
    "draw", [shares(0.005), shares(0.03), shares(0.5), shares(0.9), changes, word_errors, divergences]
)
def test_intervals_cover_the_truth(draw, count):
    rng = np.random.default_rng(count)
    covered = 0
    for _ in range(1000):
        totals, weights, least, most, truth = draw(rng, count)
        _, low, high = ratio_over_examples(totals.astype(float), weights.astype(float), least, most)
        covered += low <= truth <= high
    assert covered >= 930


def test_tags_are_checked_and_may_skip_positions():
    tags = {"classes": ["O", "B", "I"]}
    output = np.eye(3)[[2, 1, 2, 0]]
    assert judge("sequence", [output], labels=[[-100, 1, 2, 0, -100]], **tags).metrics["error_rate"].value == 0
    with pytest.raises(InputError, match="row 0 has the tag 'B-PER'"):
        judge("sequence", [output], labels=["O B-PER I O"], **tags)


def test_what_a_task_cannot_see_stays_unjudged():
    assert "3 classes" in judge("classes", [[1.0, 0]], [[1.0, 0, 0]]).unjudged
    assert "keypoints" in judge("detection", *[[yolo((50, 0, 0.9))]] * 2, left_out="keypoints").unjudged
