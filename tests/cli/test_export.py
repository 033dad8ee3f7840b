import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from minirt import Builder, schema
from minirt.analysis.data.c_arrays import model_bytes
from oracles import random_array, run_micro
from workbench import EXAMPLES, command, command_json, echo, refusal, saved

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
DIGITS = EXAMPLES / "digits_int8.bin"


def compiled_bytes(source, arrays):
    """The arrays' bytes, as a program built with every warning on sees them."""
    compiler, standard = ("gcc", "-std=c11") if source.endswith(".c") else ("g++", "-std=c++11")
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    steps = "".join(
        f"if ((uintptr_t){name} % 16) return 1; fwrite({name}, sizeof *{name}, {name}_len, stdout);"
        for name in arrays
    )
    header = Path(source).with_suffix(".h")
    Path("main.c").write_text(f'#include <stdio.h>\n#include "{header}"\nint main(void) {{ {steps} }}\n')
    flags = [standard, "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror"]
    subprocess.run([compiler, *flags, source, "main.c", "-o", "program"], check=True)
    return subprocess.run(["./program"], capture_output=True, check=True).stdout


def test_golden_outputs_are_those_of_tflite_micro():
    x = random_array(np.random.default_rng(0), (1, 8, 8, 1), np.int8)
    np.save("x.npy", x)
    arrays = command_json("export", DIGITS, "x.npy", "-o", "8-bit model.cc")["arrays"]
    assert list(arrays) == [f"model_8_bit_model_{part}" for part in ("data", "input_0", "output_0")]
    (y,) = run_micro(DIGITS.read_bytes(), [x])
    assert compiled_bytes("8-bit model.cc", arrays) == DIGITS.read_bytes() + x.tobytes() + y.tobytes()


@pytest.mark.parametrize("source", ["model.c", "model.cc"])
def test_every_type_and_name_compiles_to_the_same_bytes(source):
    rng, b = np.random.default_rng(0), Builder()
    types = ["bool", "uint8", "int16", "uint32", "uint64", "float16", "float64", "complex64"]
    arrays = [random_array(rng, 9, dtype) for dtype in types]
    arrays += [np.float32([np.nan, -np.inf, -0.0, 1e-45, 3e38, 1e16]), np.float32([])]
    arrays += [np.int32([-(2**31)]), np.int64([-(2**63), 2**63 - 1])]
    for position, array in enumerate(arrays):
        b.output(b.input(array.shape, array.dtype, f"*/ ??/\n#error /* \\ {position}"))
    np.savez("inputs.npz", *arrays)
    names = list(command_json("export", saved(b.build()), "inputs.npz", "-o", source)["arrays"])
    assert compiled_bytes(source, names[1:]) == 2 * b"".join(array.tobytes() for array in arrays)


@pytest.mark.parametrize(("item", "encoding"), [("0x{:02x}", "utf-8"), ("{:#x}", "utf-16"), ("{}", "utf-8")])
def test_a_c_array_is_a_model(item, encoding):
    data = schema.dump(echo([1]))
    items = ", /* 1, { */\r\n".join(map(item.format, data))
    text = (
        f"// {{ 0x00 }}\nfloat other[] = {{0.05f}};\nunsigned char m[{len(data)}] = {{{items}}};\nint n = 1;"
    )
    Path("model.h").write_text(text, encoding)
    assert model_bytes("model.h") == data
    assert command_json("run", "model.h", "4")["outputs"][0]["values"] == [4]
    Path("model.h").write_text(text[:-40], encoding)
    assert "whole C array" in refusal("run", "model.h")


def test_what_is_exported_reads_back_and_is_not_overwritten():
    assert command("export", DIGITS, "-o", "digits.cc").exit_code == 0
    assert model_bytes("digits.cc") == DIGITS.read_bytes()
    shutil.copy("digits.cc", "again.h")
    assert "is an input" in refusal("export", "again.h", "-o", "again.cc")
    assert "name of a C array" in refusal("export", DIGITS, "-o", "other.cc", "--name", "a;b")


def test_export_warns_of_a_model_that_micro_cannot_run():
    result = command("export", saved(echo([4], np.uint8)), "-o", "model.cc")
    assert (result.exit_code, "TFLite Micro will not run this model" in result.stderr) == (0, True)
    assert command("export", DIGITS, "-o", "digits.cc").stderr == ""


def test_resource_variables_are_counted_for_the_firmware():
    b = Builder()
    x = b.input([2])
    for name in ("a", "b", "a"):
        b.assign_variable(b.var_handle(shared_name=name, dtype="RESOURCE"), x)
    b.output(b.relu(x))
    path = saved(b.build())
    assert "MicroResourceVariables of 2" in command("export", path, "-o", "model.cc").stderr
    assert "MicroResourceVariables::Create(allocator, 2);" in command("inspect", path, "--micro").stdout


FIRMWARE = """
#include <stdio.h>
#include "sum.h"

struct Resolver {
  int count = 0;
  %s
};
struct Tensor { struct { void *raw; } data; };
struct Interpreter {  // it does what the model does: a running sum, which a wrong one forgets
  float x, total, kept;
  Tensor in{{&x}}, out{{&total}};
  explicit Interpreter(float share) : x(0), total(0), kept(share) {}
  Tensor *input(int) { return &in; }
  Tensor *output(int) { return &out; }
  int Invoke() { total = kept * total + x; return 0; }
};
int main() {
  Resolver resolver;
  Interpreter right(1), wrong(0);
  bool filled = sum_add_operators(resolver) && resolver.count == SUM_OPERATOR_COUNT;
  printf("%%d %%d %%d ", filled, sum_self_test(right), sum_self_test(wrong));
  printf("%%d %%d %%d", SUM_GOLDEN_COUNT, SUM_RESOURCE_VARIABLE_COUNT, SUM_ARENA_BYTES);
}
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.parametrize(("arguments", "count"), [(["2"], 3), (["2", "5", "--invocations", "7"], 7)])
def test_the_header_sets_up_and_tests_a_model_with_state(arguments, count):
    b = Builder()
    start = b.subgraph()
    start.assign_variable(start.var_handle(shared_name="total"), np.float32([0]))
    b.call_once(init_subgraph_index=start)
    handle = b.var_handle(shared_name="total")
    total = b.add(b.read_variable(handle, dtype=np.float32, shape=[1]), b.input([1]))
    b.assign_variable(handle, total)
    b.output(total)
    path = saved(b.build())
    assert command("export", path, *arguments, "-o", "sum.cc").exit_code == 0
    names = ["Add", "AssignVariable", "CallOnce", "ReadVariable", "VarHandle"]
    Path("main.cc").write_text(FIRMWARE % " ".join(f"int Add{x}() {{ return !++count; }}" for x in names))
    subprocess.run(["g++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "main.cc", "sum.cc"], check=True)
    printed = subprocess.run(["./a.out"], capture_output=True, check=True).stdout.split()
    arena = command_json("memory", path)["micro_recommended_bytes"]
    assert [*map(int, printed)] == [1, 0, 2, count, 1, arena]


def test_scales_and_zero_points_are_constants():
    assert command("export", DIGITS, "-o", "digits.cc").exit_code == 0
    lines = Path("digits.h").read_text().splitlines()
    assert {"#define DIGITS_OUTPUT_0_SCALE 0.00390625f", "#define DIGITS_INPUT_0_ZERO_POINT (-128)"} <= {
        *lines
    }
