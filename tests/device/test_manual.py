"""Builds and runs the C, Make and CMake examples of docs/commands/compile.md."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from firmware import need
from workbench import command

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/commands/compile.md").read_text(encoding="utf-8")
STRICT = "-Wall -Wextra -pedantic -Werror"
ARM_FLAGS = "-mcpu=cortex-m4 -mfloat-abi=hard --specs=rdimon.specs"


def example(language, start=""):
    return re.search(rf"```{language}\n({re.escape(start)}.*?)```", PAGE, re.DOTALL)[1]


def run(*arguments):
    need(arguments[0])
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def project(in_scratch_folder, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)  # where `minirt` is
    shutil.copy(ROOT / "models/digits_int8.bin", "model.tflite")
    Path("main.c").write_text(example("c", "/* main.c */"))


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++"])
def test_the_program_reads_its_digit(compiler):
    assert command("compile", "model.tflite", "--target", "c", "-o", "net.c").exit_code == 0
    run(*compiler.split(), *STRICT.split(), "main.c", "net.c")
    assert run("./a.out") == "It is a 7\n"


def test_two_models_share_their_scratch_memory():
    for kind, output in (("int8", "quick.c"), ("float", "exact.c")):
        assert (
            command("compile", ROOT / f"models/digits_{kind}.bin", "--target", "c", "-o", output).exit_code
            == 0
        )
    Path("shared.c").write_text(example("c", "/* shared.c */"))
    run("cc", *STRICT.split(), "shared.c", "quick.c", "exact.c")
    run("./a.out")


def test_make_builds_the_firmware():
    run("arm-none-eabi-gcc", "--version")
    Path("Makefile").write_text(example("make"))
    run("make", "CC=arm-none-eabi-gcc", f"CFLAGS={ARM_FLAGS} {STRICT}")
    assert "T net_invoke" in run("arm-none-eabi-nm", "firmware.elf")


def test_cmake_builds_the_firmware():
    run("arm-none-eabi-gcc", "--version")
    start = "cmake_minimum_required(VERSION 3.20)\nproject(firmware C)\n"
    Path("CMakeLists.txt").write_text(start + example("cmake"))
    toolchain = (
        "-DCMAKE_SYSTEM_NAME=Generic",
        "-DCMAKE_C_COMPILER=arm-none-eabi-gcc",
        f"-DCMAKE_C_FLAGS={ARM_FLAGS}",
    )
    run("cmake", "-B", "build", *toolchain)
    run("cmake", "--build", "build")
    assert "T net_invoke" in run("arm-none-eabi-nm", "build/firmware")
