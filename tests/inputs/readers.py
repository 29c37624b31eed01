"""Models that show what a reader of files gave them."""

import json

import zoo
from zoo import floats

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"abcdefghijklmnopqrstuvwxyz"]


def save_tokenizer(folder, words=WORDS):
    """It pads and cuts to 4 tokens, which is no limit of the model."""
    settings = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "padding": None,
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: token for token, word in enumerate(words)},
        },
    }
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(settings))


def encoder(shape="batch, length"):
    """It has positions for 8 tokens."""
    return zoo.parse(
        f"""(int64[{shape}] input_ids, int64[{shape}] attention_mask, int64[{shape}] token_type_ids)
            => (float[?, ?, 4] y) {{
            e = Gather(table, input_ids) n = Shape<start=1>(input_ids) p = Slice(places, zero, n) y = Add(e, p) }}""",
        table=floats(len(WORDS), 4), places=floats(8, 4), zero=[0],
    )  # fmt: skip


def column(sets, name):
    return [values[name].tolist() for values in sets]


def seeing(declared):
    return zoo.parse(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")
