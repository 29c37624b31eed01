"""Tables and records, for models of numbers and of text: they are read rightly, or the cause is named."""

import json

import numpy as np
import pytest
import zoo
from driving import ortperf
from hypothesis import given
from hypothesis import strategies as st
from readers import column, seeing

import ortperf as library
from ortperf.errors import InputError, UsageError
from ortperf.inputs.files.numerals import decimal_mark, parse_number
from ortperf.schema import limits

NAN = np.nan


def tabular():
    columns = "float[?, 1] Age_years, string[?, 1] city, int64[?, 1] n"
    return zoo.parse(f"({columns}) => (float[?, 1] y) {{ y = Neg(Age_years) }}")


@pytest.mark.parametrize(
    "content",
    [
        'Age_years,city,n\n1.5,"Rome, IT",1200\n,Oslo,3\n',
        "\ufeffPeople, 2024;;;\r\n\r\nN;label; age (years) ;CITY\r\n1.200;x;1,5;Rome, IT\r\n;;;\r\n3;y;NA;Oslo\r\n",
        "sep=|\ncity|n|age years\nRome, IT|1 200|1.5\nOslo|3.0|nan",
        '\tn\tcity\tAge_years\t\n0\t"1,200"\tRome, IT\t1.5e0\t\n1\t3\tOslo\t\t',
    ],
)
def test_columns_go_by_name(prepare, tmp_path, content):
    (tmp_path / "in.csv").write_bytes(content.encode())
    _, (values,) = prepare(tabular(), "in.csv", dims={"batch": 2})
    np.testing.assert_equal(values["Age_years"], [[1.5], [np.nan]])
    assert (values["city"].tolist(), values["n"].tolist()) == ([["Rome, IT"], ["Oslo"]], [[1200], [3]])


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2,3\n4,5,-6",
        "1,5;2;3\n4;5;\u22126",
        "Measured 2024\n\na\tb\tc\n1.5\t2\t3\n\n4\t5\t-6\n",
        ",0,1,2\n0,1.5,2,3\n1,4,5,-6",
        "id,a,b,c,kind,target\n7,1.5,2,3,x,0\n8,4,5,-6,y,1",
        "x,y,z,label\n1.5,2,3,0\n4,5,-6,1",
        "x1,x2,x3,y\n1.5,2,3,0\n4,5,-6,1",
        "day,a,b,c\n01.02.2024,1.5,2,3\n02.02.2024,4,5,-6",
        "country,2019,2020,2021\nItaly,1.5,2,3\nPeru,4,5,-6\nTotal,5.5,7,-3",
        "Exported,2024,,\n,,,\nid,a,b,c\n7,1.5,2,3\n8,4,5,-6",
        "Sizes,,Weights\na,b,c\n1.5,2,3\n4,5,-6",
        "# a b c\n1.500000e+00 2.000000e+00 3.000000e+00\n4.000000e+00   5.000000e+00 -6.000000e+00\n",
        ",a,b,,c,\n,1.5,2,,3,\n,4,5,,-6,",
        '"1.5" ,"2","3" \n4,5,-6\n',
    ],
)
def test_columns_go_in_order_to_one_matrix(prepare, tmp_path, content):
    (tmp_path / "in.csv").write_text(content, "utf-8")
    _, sets = prepare(seeing("float[N, 3]"), "in.csv")
    assert column(sets, "x") == [[[1.5, 2, 3]], [[4, 5, -6]]]


@pytest.mark.parametrize(
    ("model", "content", "message"),
    [
        (seeing("float[N, 3]"), "a,b,c,d\n1,2,3,4", "4 numeric columns of 4, and the input 'x' takes 3"),
        (seeing("float[N, 3]"), "1,2,3\n4,5\n6,7,8", "line 2, has 2 cells"),
        (seeing("float[N, 3]"), "1,2x,3\n4,5,6\n7,8,9", "line 1, column number 2: '2x' is no number"),
        (seeing("float[N, 3]"), '"1,234",2,3', "decimal mark or a thousands separator"),
        (seeing("float[N, 3]"), "1,5;2.5;3", "mixes decimal points and commas"),
        (seeing("float[N, 3]"), "-,-,3\n4,5,6", "line 1, column number 1: '-' is no number"),
        (seeing("float[N, 3]"), "id,age,sex,fare\n1,22,male,7.5", "column 'sex': 'male' is no number"),
        (seeing("float[N, 3]"), "age,sex,fare,alive\n22,male,7.5,0\n38,female,71,1", "'sex' holds words.*--column"),
        (seeing("float[N, 3]"), "time,x,y,z\n0,1,2,3", "4 numeric columns.*--column"),
        (seeing("float[N, 3]"), "a,b,label\n1,2,0", "2 numeric columns.*'label'.*--column"),
        (seeing("float[N, 3]"), "age,price,income,label\n30,$5.00,9,0", "without units"),
        (seeing("float[N, 3]"), "age,rate,income,kind,bought\n30,5%,9,a,0", "4 numeric columns"),
        (seeing("float[N, 3]"), "```csv\n1,2,3\n```", "Markdown code fence"),
        (seeing("float[N, K]"), "1,5\n2,25", "may be one number or two"),
        (tabular(), "city,n\nOslo,3", "no column for 'Age_years'"),
        (tabular(), "age_years,city,n\n1,Oslo,3.5", "line 2, column 'n': '3.5' does not fit"),
    ],
)
def test_a_table_that_is_ambiguous_or_wrong_names_the_cause(prepare, tmp_path, model, content, message):
    (tmp_path / "in.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        prepare(model, "in.csv")


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_numbers_read_back_in_any_locale(hundredths, marks):
    cells = [f"{number / 100:,.2f}".translate(str.maketrans(".,", marks)) for number in hundredths]
    mark = decimal_mark(enumerate(cells), ",", None)
    assert [parse_number(cell, mark) for cell in cells] == [number / 100 for number in hundredths]


@pytest.mark.parametrize(
    ("declared", "content", "rows"),
    [
        ("float[N, 3]", "NA,NA,NA\n4,5,6", [[NAN] * 3, [4, 5, 6]]),
        ("float[N, 4]", "1.5,,3,0\n2.5,,4,1", [[1.5, NAN, 3, 0], [2.5, NAN, 4, 1]]),
        ("float[N, K]", "1.5,,3,0\n2.5,,4,1", [[1.5, NAN, 3, 0], [2.5, NAN, 4, 1]]),
        ("float[N, K]", "x,y,z\n1,2,3", [[1, 2, 3]]),
        ("float[N, K]", "x\n1,5\n2,25", [[1.5], [2.25]]),
        ("float[N, 1]", "weight\n1,5\n3\n2,25", [[1.5], [3], [2.25]]),
        ("float[N, 2]", "0,1\n5,6", [[5, 6]]),
        ("float[N, 2]", "a,b\n0,1\n0.5,2", [[0, 1], [0.5, 2]]),
        ("float[N, 2]", "0,1\n1,0", [[0, 1], [1, 0]]),
        ("float[N, 2]", "2019,2021\n2020,2024", [[2019, 2021], [2020, 2024]]),
        ("int64[N, 2]", f"{2**60 + 1},2\n3,4", [[2**60 + 1, 2], [3, 4]]),
    ],
)
def test_no_row_or_column_is_lost_or_moved(prepare, tmp_path, declared, content, rows):
    (tmp_path / "in.csv").write_text(content)
    _, sets = prepare(seeing(declared), "in.csv")
    np.testing.assert_equal([values["x"][0] for values in sets], rows)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("in.csv", "time,x,y,z\n0,1,2,3", ["Z", "x", "y"]),
        ("in.csv", "0,1,2,3", ["4", "2", "3"]),
        ("in.csv", "400,410,420\n1,2,3", ["420", "400", "410"]),
        ("in.json", '[{"time": 0, "x": 1, "y": 2, "z": 3}]', ["z", "x", "y"]),
        ("in.jsonl", '{"id": "a", "u": 3, "v": 1, "w": 2, "label": 0}', []),
    ],
)
def test_columns_are_fed_in_the_order_that_is_asked_for(prepare, tmp_path, name, content, columns):
    (tmp_path / name).write_text(content)
    assert column(prepare(seeing("float[N, 3]"), name, columns=columns)[1], "x") == [[[3, 1, 2]]]


def test_columns_go_to_several_inputs_in_their_order(prepare, tmp_path):
    (tmp_path / "in.csv").write_text("count,town,age\n3,Oslo,1.5")
    _, (values,) = prepare(tabular(), "in.csv", columns=["age", "town", "count"])
    assert [value.item() for value in values.values()] == [1.5, "Oslo", 3]


def test_a_wrong_column_is_refused(prepare, tmp_path):
    (tmp_path / "in.csv").write_text("width,height\n1,2")
    np.save(tmp_path / "in.npy", zoo.floats(1, 2))
    for name, columns, message in [
        ("in.csv", ["widht", "height"], "Did you mean 'width'"),
        ("in.csv", ["width"], "names 1 column, and the model takes 2"),
        ("in.npy", ["width"], "for tables and records"),
    ]:
        with pytest.raises(InputError, match=message):
            prepare(seeing("float[N, 2]"), name, columns=columns)
    with pytest.raises(UsageError, match="--inputs"):
        library.run(tmp_path / "m.onnx", columns=["width"])


def test_the_note_names_what_was_fed_and_counts_what_was_not(prepare, tmp_path):
    (tmp_path / "in.csv").write_text("Sales\nid,a,b,kind,label\n1,2,3,x,0\n2,4,5,y,1\nTotal,6,8,,1")
    assert prepare(seeing("float[N, 2]"), "in.csv")[0].notes == [
        "Read 2 rows of in.csv, and fed 2 columns: 'a' and 'b'. The labels are 'label'. "
        "Left out: 2 columns ('id' and 'kind'), 1 row above the data and the totals in line 5."
    ]


def test_every_row_of_a_long_table_is_checked_once_with_its_own_label(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", 7)
    labels = np.random.default_rng(0).integers(2, size=40)
    np.savetxt(tmp_path / "in.csv", np.eye(2)[labels] + 0.5, delimiter=",")
    np.savetxt(tmp_path / "labels.txt", labels, "%d")
    model = zoo.save(seeing("float[N, 2]"), tmp_path / "m.onnx")
    result = library.accuracy(model, inputs=tmp_path / "in.csv", labels=tmp_path / "labels.txt", task="classes")
    quality = result.summary.cases[0].quality
    assert (quality.examples, quality.metrics["accuracy"].value) == (40, 1)


def test_a_column_of_answers_is_asked_for_and_a_wide_row_is_shown_as_cut(tmp_path):
    rows = [[*"abcdefghi", "price"], ["0,5"] * 10]
    (tmp_path / "in.csv").write_text("\n".join(map(";".join, rows)))
    model = zoo.parse("(float[N, 9] x) => (float[N, 1] y) { y = MatMul(x, w) }", w=np.ones((9, 1), np.float32))
    with pytest.raises(InputError, match="name it with --labels"):
        library.accuracy(model, inputs=tmp_path / "in.csv")
    quality = library.accuracy(model, inputs=tmp_path / "in.csv", labels="price").summary.cases[0].quality
    assert quality.worst[0].text == "0,5; " * 8 + "..."


def records(*objects):
    return "\n".join(map(json.dumps, objects))


ALPACA = records({"instruction": "a", "input": "", "output": "x"}, {"instruction": "b", "input": "c", "output": "y"})


@pytest.mark.parametrize(
    ("name", "content", "columns", "texts"),
    [
        ("in.tsv", 'text\tlabel\n"Never closed\t1\n"Jaws" is good\t0', [], ['"Never closed', '"Jaws" is good']),
        ("in.tsv", 'text\tlabel\n"Say ""hi""\nnow"\t1', [], ['Say "hi"\nnow']),
        ("in.tsv", 'Well, yes\n"No, not this', [], ["Well, yes", '"No, not this']),
        ("in.csv", "text\nWell, yes\nNo, never", [], ["Well, yes", "No, never"]),
        ("in.csv", "Input,,\nid,text,label\na,one,1\nb,,0\nc,two,1", [], ["one", "two"]),
        ("in.csv", "Reviews\n\ntext\none", [], ["one"]),
        ("in.csv", "review,stars\none,5\ntwo,1", [], ["one", "two"]),
        ("in.csv", "review\none, two\nthree, four", ["review"], ["one, two", "three, four"]),
        ("in.csv", "type,body\nanswer,one\nquestion,two", ["body"], ["one", "two"]),
        ("in.csv", "text\nQuestion\none", [], ["Question", "one"]),
        pytest.param("in.csv", "id,text\n1," + "a" * 200_000, [], ["a" * 200_000], id="long"),
        ("in.json", '[{"id": "a", "text": "one"}, {"id": "b", "text": "two"}]', [], ["one", "two"]),
        ("in.jsonl", records({"id": "a", "review": "one"}), [], ["one"]),
        ("in.jsonl", ALPACA, ["instruction", "input"], ["a", "b c"]),
    ],
)
def test_texts_arrive_as_they_were_typed(prepare, tmp_path, name, content, columns, texts):
    (tmp_path / name).write_text(content)
    assert column(prepare(seeing("string[N]"), name, columns=columns)[1], "x") == [[text] for text in texts]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", 'id,text\n1,one\n2,"Never closed\n3,three', "line 3, has a cell that begins with a quote"),
        ("in.csv", 'id,text\n1,"Jaws" is good', "line 2, has a cell that begins with a quote"),
        ("in.csv", "type,body\nanswer,one\nquestion,two\nanswer,three", "--column"),
        ("in.csv", "one\nQuestion\ntwo", "line 2 may be the header.*--column"),
        ("in.tsv", "question\tsentence\na\tb", "question and sentence.*--column"),
        ("in.jsonl", ALPACA, "instruction, input and output.*--column"),
        ("in.jsonl", records({"id": "a", "text": "one"}, {"id": "b", "text": None}), "line 2: 'text' is null"),
        ("in.jsonl", records({"id": "a", "text": "one"}, {"id": "b"}), "line 2: 'text' is missing"),
        ("in.jsonl", records({"id": "a", "messages": [{"role": "user", "content": "one"}]}), "conversations"),
        ("in.jsonl", '[\n  {"text": "one"}\n]', "one JSON array"),
        ("in.jsonl", '{"text":\u00a0"one"}', "no-break space"),
        ("in.txt", "```\none\n```", "Markdown code fence"),
    ],
)
def test_texts_with_two_readings_or_none_name_the_cause(prepare, tmp_path, name, content, message):
    (tmp_path / name).write_text(content, "utf-8")
    with pytest.raises(InputError, match=message):
        prepare(seeing("string[N]"), name)


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        ("in.csv", "review\none", "with 'review' as the first. If that is a header, name it with --column"),
        (
            "in.jsonl",
            records({"id": "a", "text": "one"}, {"id": "b", "text": ""}),
            "Read 1 text of in.jsonl from the field 'text'. Left out: 1 field ('id') and 1 empty text.",
        ),
    ],
)
def test_the_note_on_texts_says_where_they_are_from(prepare, tmp_path, name, content, note):
    (tmp_path / name).write_text(content)
    assert note in prepare(seeing("string[N]"), name)[0].notes[-1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[[benchmark]]\nmodel\u00a0= "m.onnx"'.encode(), "no-break space"),
        (b'```toml\n[[benchmark]]\nmodel = "m.onnx"\n```', "Markdown code fence"),
        ("[[benchmark]]".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_suite_that_was_pasted_names_the_cause(tmp_path, content, cause):
    (tmp_path / "ortperf.toml").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        library.check(tmp_path / "ortperf.toml")


def test_saving_fewer_sets_removes_only_what_ortperf_wrote(tmp_path):
    model = zoo.save(seeing("float[N, 2]"), tmp_path / "m.onnx")

    def save(rows, code=0):
        np.savetxt(tmp_path / "in.csv", zoo.floats(rows, 2))
        return ortperf("inputs", model, "--inputs", tmp_path / "in.csv", "--save", tmp_path / "out", code=code)

    save(5)
    (tmp_path / "out/test_data_set_3/notes.txt").write_text("Mine")
    changed = tmp_path / "out/test_data_set_4/input_0.pb"
    written = changed.read_bytes()
    changed.write_bytes(b"Mine")
    assert "ortperf did not write it" in save(2, code=1).stderr
    changed.write_bytes(written)
    save(2)
    assert (tmp_path / "out/test_data_set_3/notes.txt").exists()
    assert library.run(model, inputs=tmp_path / "out", runs=2).summary.cases[0].all_sets == 2


def test_a_file_of_labels_may_have_remarks_but_no_keys(tmp_path):
    model = zoo.save(seeing("float[N, 2]"), tmp_path / "m.onnx")
    (tmp_path / "in.csv").write_text("0.9,0.1\n0.2,0.8")
    options = {"inputs": tmp_path / "in.csv", "labels": tmp_path / "labels.csv", "task": "classes"}
    (tmp_path / "labels.csv").write_text("remark;Label\nseen;0\nseen;0")
    assert library.accuracy(model, **options).summary.cases[0].quality.metrics["accuracy"].value == 0.5
    (tmp_path / "labels.csv").write_text("file,label\nb.png,1\na.png,0")
    with pytest.raises(InputError, match="in the order of the data"):
        library.accuracy(model, **options)
