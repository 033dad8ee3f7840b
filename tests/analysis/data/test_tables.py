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
        "[[0.5 -1.25]\n [3. 400.]]",
        "{0.5, -1.25, 3, 400};",
        '{"rate": 100, "data": [0.5, -1.25, 3, 400]}',
        'Rate,100\ntime,"x\n(g)",y\n2027-01-04 10:00,0.5,-1.25\n2027-01-04 10:01,3,400',
        "label,0,1\nwalk,0.5,-1.25\nrun,3,400",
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
        ('"1,200"\n"2,300"\n4\n5\n6', [5], "line 1 has '1,200', whose comma is ambiguous"),
        ("1,200\n2,300\n4\n5\n6", [5], "ambiguous"),
        ("1.200;4", [2], "point is ambiguous"),
        ("1,2\n3,4\n5,6", [3], "takes 3 values, not 6"),
        ("a,b\n" + "1,2\n" * 6, [1, 4, 3], "scramble"),
        ("1,2\n" * 6, [-1, 3], "takes 3 values"),
        ("1,2,3,4\n" * 3, [-1, 4, 3], "transpose it"),
        ("0,1,2\n4,5,6", [-1, 3], "line 1 may be pandas' header"),
        ("0\n0.5\n1.5", [-1, 1], "line 1 may be pandas' header"),
        ("1,2,3\n,,\n4,5,6", [-1, 3], "line 2 has only empty cells"),
        ('1\n""\n3', [-1, 1], "line 2 has only empty cells"),
        ("1\n\n3", [-1, 1], "line 2 has only empty cells"),
        ("?,?,3\n4,5,6", [-1, 3], r"line 1 has '\?'"),
        ("1g,2\n3g,4", [-1, 2], "line 1 has '1g'"),
        ("2027-01-04,1,2\nTotal,1,2", [-1, 2], "not a number"),
        ("NA,NA\n4,5", [-1, 2], "line 1 has 'NA'"),
        ("1,?,3\n4,?,6", [-1, 2], r"line 1 has '\?'"),
        ("x,y\n1,\n3,", [-1, 2], "line 2 has an empty cell"),
        ("x,y\n1,2\nx,y\n3,4", [-1, 2], "line 3 has 'x'"),
        ('{"x": [1], "y": [2]}', [2], "JSON object must hold one array"),
        ("[1, null]", [2], "JSON must be numbers"),
        ('{"data": [1, 2', [2], "not valid JSON"),
        ("x,y\n", [2], "no numbers"),
        ("", [2], "no numbers"),
    ],
)
def test_nothing_is_guessed_in_silence(tmp_path, text, shape, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, shape)
