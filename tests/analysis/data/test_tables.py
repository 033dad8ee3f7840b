import pytest

from minirt.analysis import prepare_inputs
from workbench import echo


def read(folder, text, shape=(1, 2, 2), dtype="float32", encoding="utf-8"):
    path = folder / "numbers.csv"
    path.write_bytes(text.encode(encoding))
    return prepare_inputs(echo(shape, dtype), [path]).runs[0][0].ravel().tolist()


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1.25,3,400",
        "0.5\r-1.25\r3\r4E+02\r",
        "x,y\r\n0.5,-1.25\r\n,\r\n3,400\r\n",
        '"x 1","y; 2"\n"0.5","-1.25"\n"3","400"',
        "sep=;\nRun 7;\nx;y\n0,5;-1,25\n3;400",
        "value\n0,5\n-1,25\n3\n400",
        '"0,5","-1,25"\n3,400',
        "0,5 -1,25\n3 400",
        "0.5\t\N{MINUS SIGN}1.25\t\n3\t400\t\n",
        "# saved by NumPy\n  0.5  -1.25 3\n400 # the end",
        ",0,1\n0,0.5,-1.25\n1,3,400",
        "0,1\n0.5,-1.25\n3,400",
        ",,x,y\n,0,0.5,-1.25\n,1,3,400",
        "time,x,y,label\n10:00,0.5,-1.25,walk\n10:01,3,400,walk",
        "[[0.5, -1.25],\n [3, 400]]",
    ],
)
def test_the_ways_that_numbers_are_saved(tmp_path, text):
    assert read(tmp_path, text) == [0.5, -1.25, 3, 400]


@pytest.mark.parametrize("text", ['"1,200.5",0.5', "1.200,5;0,5", "1\N{NO-BREAK SPACE}200,5\t0,5"])
def test_thousands_may_be_marked_before_a_decimal_mark(tmp_path, text):
    assert read(tmp_path, text, [2]) == [1200.5, 0.5]


def test_a_spreadsheet_s_bools(tmp_path):
    assert read(tmp_path, "a,b\nTRUE,FALSE", [2], bool) == [True, False]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    assert read(tmp_path, "°C\n1\n2\n3\n4\n", encoding=encoding) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("text", "shape", "message"),
    [
        ("1,2,3,4,5", [4], "takes 4 values, not 5"),
        ("1,2\n3,4\n5,6", [2, 3], r"shaped \[3, 2\]"),
        ("1,2,3\n4\n5,6", [-1, 3], "unequal length"),
        ("1,2\n,4", [-1, 2], "line 2 has an empty cell"),
        ("#N/A,2\n3,4", [-1, 2], "line 1 has '#N/A'"),
        ("1,2x\n3,4", [-1, 2], "line 1 has '2x'"),
        ('"1,234",5', [2], "'1,234', whose comma is ambiguous"),
        ("1.234;5,5", [2], "ambiguous"),
        ("x,y\n", [2], "no numbers"),
        ("", [2], "no numbers"),
    ],
)
def test_nothing_is_guessed_in_silence(tmp_path, text, shape, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, shape)
