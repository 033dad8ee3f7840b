from pathlib import Path

import numpy as np
import pytest

from minirt.analysis import Preparation, evaluate_model, prepare_inputs
from workbench import echo

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
ROWS = np.arange(14).reshape(7, 2) / 4 - 1


def windows(header, row, shape=(1, 3, 2), footer="", **options):
    """Write ROWS as a log, whose `row` may use n, x and y, and X and Y with decimal commas."""
    lines = [
        row.format(n=n, x=x, y=y, X=str(x).replace(".", ","), Y=str(y).replace(".", ","))
        for n, (x, y) in enumerate(ROWS)
    ]
    Path("log.csv").write_text("\n".join([header, *lines, footer]))
    return [run[0].tolist() for run in prepare_inputs(echo(shape), "log.csv", Preparation(**options)).runs]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,y,x", "{n},{y},{x}"),
        ("Logger 7;;\nRate;100;Hz\n\nZeit;x;y", "04.01.2027 10:00:0{n},5;{X};{Y}"),
        ("date,X,Y,note", '2027-01-04T10:00:0{n},"{X}","{Y}",'),
        ("t\tx\ty\tnote\ns\tg\tg\t", "1,20{n}\t{x}\t{y}\t"),
        ("# t x y", "{n} {x} {y}"),
        ("# x and y in g\n,x,y,battery", "{n},{x},{y},n/a"),
    ],
)
def test_columns_are_picked_by_name_however_the_log_is_saved(header, row):
    assert windows(header, row, columns=("x", "y"), hop=2) == [
        [ROWS[at : at + 3].tolist()] for at in (0, 2, 4)
    ]


@pytest.mark.parametrize("shape", [(1, 3, 2), (-1, 3, 2), (3, 2, 1)])
def test_a_long_table_is_cut_into_whole_windows(shape):
    assert np.ravel(windows("x,y", "{x},{y}", shape, footer=",")).tolist() == ROWS[:6].ravel().tolist()


def test_named_channels_fit_a_flat_input_and_one_with_channels_first():
    assert windows("x,y", "{x},{y}", (1, 6), columns=("x", "y"))[1] == [ROWS[3:6].ravel().tolist()]
    assert windows("x,y", "{x},{y}", (1, 2, 3), columns=("x", "y"))[1] == [ROWS[3:6].T.tolist()]
    assert windows("x", "{X}", (3,), columns=("x",))[1] == ROWS[3:6, 0].tolist()


@pytest.mark.parametrize(
    ("header", "row", "options", "message"),
    [
        ("time,x,y", "{n},{x},{y}", {}, "--columns x,y"),
        ("time (ms),x", "{n},{x}", {}, "--columns x"),  # it has the right width, by accident
        ("x,y,z", "{x},{y},1", {"shape": (1, 6)}, "--columns"),
        ("x,z", "{x},{y}", {"columns": ("x", "y")}, "no columns named 'y'"),
        ("x,y,y", "{x},{y},1", {"columns": ("x", "y")}, "2 columns named 'y'"),
        ("", "{x},{y}", {"columns": ("x", "y")}, "a line of names"),
        ("t,x,y", "{n},{X},{Y}", {"columns": ("x", "y")}, "line 2 has 5 cells, under 3 names"),
        ("t (s) x y", "{n} {x} {y}", {"columns": ("x", "y")}, "line 2 has 3 cells, under 4 names"),
        ("t,x,y", "{n},{x},{y}", {"columns": ("x", "y"), "footer": "Mean,1,2"}, "starts with 'Mean'"),
        ("x,y", "{x},{y}", {"footer": ",\n1,2"}, "line 9 has only empty cells"),
        ("x,y", "{x},{y}", {"shape": (7, 2), "hop": 2}, "--hop would have no effect"),
    ],
)
def test_a_log_is_never_misread(header, row, options, message):
    with pytest.raises(ValueError, match=message):
        windows(header, row, **options)


def test_labelled_windows_start_afresh_where_the_label_changes():
    rows = ["0,walk", "1,Walk", "0,walk", "9,run", "0,run", "5,jump", "0,run", "9,run"]
    Path("log.csv").write_text("\n".join(["x,kind", *rows]))
    result = evaluate_model(echo([1, 2]), "log.csv", Preparation(label_column="kind"))
    assert result.confusion == [[1, 1], [0, 1]]
    assert "['jump'] never last for 2 rows" in result.notes[1]
    assert evaluate_model(echo([1, 2]), "log.csv", Preparation(label_column="kind", hop=1)).samples == 4


def test_each_row_may_be_a_sample_with_a_class_number():
    Path("table.csv").write_text("class;a;b\n1;0,1;0,9\n0;0,8;0,2\n0,0;0,3;0,7")
    result = evaluate_model(echo([-1, 2]), "table.csv", Preparation(label_column="class"))
    assert result.confusion == [[1, 1], [0, 1]]
