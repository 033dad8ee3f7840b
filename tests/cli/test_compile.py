"""`minirt compile`: its files, its budgets and its refusals."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from minirt import Builder
from workbench import command

pytest.importorskip("llvmlite")
from firmware import STRICT, need, run_sources, shell

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
DIGITS = Path(__file__).parents[2] / "models" / "digits_int8.bin"


def compile_(model, *arguments):
    if isinstance(model, Builder):
        Path("model.tflite").write_bytes(model.to_bytes())
    return command("compile", "model.tflite" if isinstance(model, Builder) else model, *arguments)


def running_total(name="x"):
    b = Builder()
    x, handle = b.input([None, 3], np.int32, name=name), b.var_handle(shared_name="total")
    start = b.subgraph()
    start.assign_variable(start.var_handle(shared_name="total"), np.zeros(3, np.int32))
    b.call_once(init_subgraph_index=start)
    total = b.add(b.read_variable(handle), b.sum(x, [0]))
    b.assign_variable(handle, total)
    b.output(total)
    return b


def test_budgets_decide_the_exit_code():
    sizes = json.loads(compile_(DIGITS, "--target", "cortex-m4", "-o", "net.o", "--json").stdout)
    assert sizes["ram_bytes"] == sizes["arena_bytes"] + sizes["stack_bytes"] and sizes["helpers"] == []
    for option, most, code in [
        ("--ram", sizes["ram_bytes"], 0),
        ("--ram", 99, 1),
        ("--flash", sizes["flash_bytes"] - 1, 1),
    ]:
        assert compile_(DIGITS, "--target", "cortex-m4", "-o", "net.o", option, most).exit_code == code


@pytest.mark.parametrize("board", ["c", "cortex-m4"])
def test_the_self_test_follows_state_and_notices_a_wrong_answer(board):
    code = "net.c" if board == "c" else "net.o"
    assert (
        compile_(running_total(), "--target", board, "-o", code, "--shape", "2,3", "--fill", "iota").exit_code
        == 0
    )
    Path("main.c").write_text(
        '#include "net.h"\nvoid print(const char *);\nstatic uint64_t arena[NET_ARENA_BYTES];\n'
        'int main(void) { char text[] = "0"; *text += (char)net_self_test(arena); print(text); return 0; }\n'
    )
    assert run_sources(board, ".", ["main.c", code, "net_test.c"]) == "0"
    test = Path("net_test.c").read_text()
    Path("net_test.c").write_text(test.replace("9, 15, 21,", "9, 15, 20,"))
    assert run_sources(board, ".", ["main.c", code, "net_test.c"]) == "3"


def test_names_stay_inert_and_the_source_is_also_cpp():
    need("c++")
    name = '*/ #error "\\ ??/\n// \N{SNOWMAN}'
    assert compile_(running_total(name), "--target", "c", "-o", "net.cpp").exit_code == 0
    Path("main.cpp").write_text(
        '#include <stdio.h>\n#include "net.h"\nint main() { fputs(NET_INPUT_0_NAME, stdout); }'
    )
    shell(f"c++ {STRICT} main.cpp net.cpp -o program", ".")
    assert shell("./program", ".").stdout == name


@pytest.mark.parametrize("shape", ["2,3", "2x3", "x=2x3", "x=2,3"])
def test_a_shape_is_spelled_as_for_fix(shape):
    assert compile_(running_total(), "--target", "c", "-o", "net.c", "--shape", shape).exit_code == 0
    assert "NET_INPUT_0_SHAPE {2, 3}" in " ".join(Path("net.h").read_text().split())


def test_a_data_set_for_an_open_batch_is_run_a_sample_at_a_time():
    np.save("set.npy", np.arange(15, dtype=np.int32).reshape(5, 3))
    assert compile_(running_total(), "set.npy", "--target", "c", "-o", "net.c").exit_code == 0
    assert "30, 35, 40," in " ".join(Path("net_test.c").read_text().split())
    assert command("export", "model.tflite", "set.npy", "-o", "model.cc").exit_code == 0
    assert "MODEL_GOLDEN_COUNT 5" in Path("model.h").read_text()
    pytest.importorskip("unicorn")
    assert command("profile", "model.tflite", "set.npy", "--target", "cortex-m4").exit_code == 0


def test_an_open_size_is_named_unless_a_shape_closes_it():
    b = Builder()
    b.output(b.relu(b.input([1, None, None, 3])))
    line = "--target", "c", "-o", "net.c"
    assert "open shape [1, -1, -1, 3]" in compile_(b, *line).stderr
    Image.new("RGB", (40, 30)).save("photo.png")
    result = compile_(b, "photo.png", "--range", "0:1", "--shape", "1,6,8,3", *line)
    assert result.exit_code == 0 and "as 8x6" in result.stderr and "open shape" not in result.stderr


def test_a_header_that_the_user_wrote_is_not_replaced():
    Path("main.h").write_text("int mine;")
    result = compile_(DIGITS, "--target", "cortex-m4", "-o", "main.o")
    assert result.exit_code == 2 and Path("main.h").read_text() == "int mine;" and not Path("main.o").exists()


def test_one_refusal_names_each_operator_that_cannot_be_compiled():
    b = Builder()
    x = b.input([4])
    b.output(b.where(b.greater(x, 0.0)), b.pad(x, b.input([1, 2], np.int32)))
    result = compile_(b, "--target", "cortex-m4", "-o", "net.o")
    assert result.exit_code == 2 and not Path("net.h").exists()
    assert all(word in result.output for word in ("WHERE (operator 1)", "PAD (operator 2)", "static shapes"))


def test_an_integer_model_needs_no_float_helpers():
    sizes = json.loads(compile_(DIGITS, "--target", "cortex-m0plus", "-o", "net.o", "--json").stdout)
    assert all(name.startswith(("__aeabi_l", "__aeabi_mem")) for name in sizes["helpers"])
