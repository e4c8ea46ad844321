"""A table's values arrive as they were typed, however the file was saved."""

import pytest

from tracker import InputError
from tracker.core.parameters import Template, variable_of
from tracker.intake.parameter_table import ONE_EMPTY_ROW, read, with_grid

ROWS = [("0.10", "007"), ("1e-3", "a b")]


@pytest.mark.parametrize(
    "content",
    [
        b"lr,seed\n0.10,007\n1e-3,a b",
        b'\xef\xbb\xbf"lr";"seed"\r\n0.10;007\r\n;\r\n1e-3;"a b"\r\n',
        "lr\tseed\n0.10\t007\n1e-3\ta b\n".encode("utf-16"),
        b"Runs of May, by Ada\n\n lr , seed ,\n0.10 , 007,\nlr,seed,\n1e-3, a b ,\n",
        b"```csv\nlr,seed\n0.10,007\n1e-3,a b\n```\n",
        b",lr,seed\n0,0.10,007\n1,1e-3,a b\n",
        b"| lr | seed |\n|---|--:|\n| 0.10 | 007 |\n| 1e-3 | a b |\n",
        b'{"lr": 0.10, "seed": "007"}\n\n{"seed": "a b", "lr": 1e-3}\n',
    ],
)
def test_each_form_gives_the_same_rows(content):
    table = read(content, "p", {"lr"})
    assert (table.names, table.rows) == (("lr", "seed"), ROWS)


def test_quotes_keep_spaces_and_json_keeps_numbers():
    assert read(b'a,b\n" x ","1\n""2"""\n', "p", ()).rows == [(" x ", '1\n"2"')]
    line = b'{"a": [1.50, "x"], "b": true, "c": null, "d": -0}'
    assert read(line, "p", ()).rows == [('[1.50, "x"]', "true", "", "-0")]
    assert read(b"word\nword\na;b\n", "p", {"word"}).rows == [("word",), ("a;b",)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n", "no rows"),
        (b"0.1,1\n0.2,2\n", "line 1: the first line must name the columns"),
        (b"a,b\n1\n", "line 2: the row has 1 of 2 cells"),
        (b"a,b\n1,2,3\n", "line 2: a cell has no heading"),
        (b"Title\na;b\n1;2\n", "line 2: a cell has no heading"),
        (b"a,b\n1,2\nTotal,2\n", "line 3: 'Total' looks like the end"),
        (b"a,b\n(s),-\n1,2\n", "line 2: this looks like a row of units"),
        (b'# Runs\n{"a": 1, "b": 2}\n', "delete the lines above line 2"),
        (b"a,a\n1,2\n", "'a' is there twice"),
        (b"a b,a-b\n1,2\n", "would both be"),
        (b'{"a": 1}\n{"b": 1}\n', "line 2: 'a' is missing"),
        (b'{"a": "\\u0000"}', "NUL"),
    ],
)
def test_a_doubtful_table_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read(content, "p", ())


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("0.10, 1e-3", ["0.10", "1e-3"]),
        ("08..10,3..1..2", ["08", "09", "10", "3", "1"]),
        ('"a,b","1..2","",../x', ["a,b", "1..2", "", "../x"]),
    ],
)
def test_a_list(values, expected):
    assert [value for (value,) in with_grid(ONE_EMPTY_ROW, [f"x={values}"]).rows] == expected


@pytest.mark.parametrize(
    "lists", [["x"], ["x="], ["x=1,,2"], ["x=0.1..0.5"], ["x=1", "x=2"], ["x=1..999", "y=1..999"]]
)
def test_a_bad_grid_is_refused(lists):
    with pytest.raises(InputError):
        with_grid(ONE_EMPTY_ROW, lists)


def test_only_placeholders_are_filled_and_only_once():
    text = '{a}{b c} {{a}} ${a} \\d{3} {"k": {"l": 1}} {} {x,y}'
    filled = Template.parse(text, ["a", "b c"]).fill(["{b c}", "{a}"])
    assert filled == '{b c}{a} {a} ${a} \\d{3} {"k": {"l": 1}} {} {x,y}'
    assert variable_of("größe.x") == "TRACKER_PARAM_gru00f6u00dfe_x"


@pytest.mark.parametrize("text", ["{sed}", "{SEED}", "{ seed }", "{seed:03d}", "{batch sise}"])
def test_a_misspelt_placeholder_is_an_error(text):
    with pytest.raises(ValueError, match=r"(mean|write) \{(seed|batch size)\}"):
        Template.parse(text, ["seed", "batch size"])
