"""Linking compiled models into one firmware, and running it: under QEMU or, for the C target, on the host."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from minirt.analysis import compile_model
from minirt.backends.device.c_text import initializer

STRICT = "-Wall -Wextra -pedantic -Werror"
SCRIPT = """
ENTRY(start)
SECTIONS {{
  .vectors {0:#x} : {{ KEEP(*(.vectors)) }}
  .text {1} : {{ *(.text* .rodata* .srodata*) }}
  .ARM.exidx : {{ *(.ARM.exidx*) }}
  .bss {2:#x} (NOLOAD) : {{ *(.bss* .sbss* .data* .sdata*) }}
  stack_top = {2:#x} + 2M;
}}
"""
MAIN = r"""
#include <string.h>
%(includes)s
void print(const char *text);
enum { GUARD = 64, PAINT = 0xA5, DEEPEST = 4096 };
static unsigned char memory[2 * GUARD + %(arena)d] __attribute__((aligned(16)));
static unsigned char *const arena = memory + GUARD;

static void show(const void *data, long count) {
  char text[65];
  for (long at = 0; at < count; at++) {
    text[at %% 32 * 2] = "0123456789abcdef"[((const unsigned char *)data)[at] >> 4];
    text[at %% 32 * 2 + 1] = "0123456789abcdef"[((const unsigned char *)data)[at] & 15];
    text[at %% 32 * 2 + 2] = 0;
    if (at %% 32 == 31 || at == count - 1) print(text);
  }
  print("\n");
}

/* Shows the status, the bytes changed outside the arena, and the bytes of stack used. */
static void invoke(int (*function)(void *), long size) {
  int32_t facts[3] = {0, 0, 0};
#ifdef ON_HOST
  facts[0] = function(arena);
#else
  volatile unsigned char *top;
#ifdef __arm__
  __asm__ volatile("mov %%0, sp" : "=r"(top));
#else
  __asm__ volatile("mv %%0, sp" : "=r"(top));
#endif
  for (int at = 1; at <= DEEPEST; at++) top[-at] = PAINT;
  facts[0] = function(arena);
  for (int at = 1; at <= DEEPEST; at++) facts[2] = top[-at] == PAINT ? facts[2] : at;
#endif
  for (int at = 0; at < GUARD; at++) facts[1] += (arena[-1 - at] != PAINT) + (arena[size + at] != PAINT);
  show(facts, sizeof facts);
}

%(arrays)s
int main(void) {
%(calls)s
  return 0;
}
"""


class Board(NamedTuple):
    compiler: str
    emulator: str
    vectors: int = 0
    text: str = ""
    ram: int = 0x20000000


def _arm(cpu, abi, machine, *memory):
    return Board(
        f"arm-none-eabi-gcc -mthumb -mcpu={cpu} -mfloat-abi={abi}",
        f"qemu-system-arm -semihosting -M {machine}",
        *memory,
    )


BOARDS = {
    "cortex-m0plus": _arm("cortex-m0plus", "soft", "mps2-an385"),
    "cortex-m3": _arm("cortex-m3", "soft", "mps2-an385"),
    "cortex-m4": _arm("cortex-m4", "hard", "mps2-an386"),
    "cortex-m4 --no-fpu": _arm("cortex-m4", "soft", "mps2-an386"),
    "cortex-m7": _arm("cortex-m7", "softfp", "mps2-an500"),
    "cortex-m33": _arm("cortex-m33", "hard", "mps2-an505", 0x10000000, "", 0x38000000),
    "cortex-m55": _arm("cortex-m55", "hard", "mps3-an547", 0, "0x60000000", 0x21000000),
    "cortex-m85": _arm(
        "cortex-m55", "hard", "mps3-an547", 0, "0x60000000", 0x21000000
    ),  # the same instructions
    "rv32imc": Board(
        "riscv64-unknown-elf-gcc --specs=picolibc.specs -march=rv32imac -mabi=ilp32 -mno-relax",
        "qemu-system-riscv32 -M virt -bios none -cpu rv32,a=off,f=off,d=off",
        *(0x80000000, "", 0x81000000),
    ),
    "c": Board("cc -DON_HOST -fsanitize=undefined,float-cast-overflow -fno-sanitize-recover=all", ""),
}


def need(*commands):
    """Skip without these tools, unless MINIRT_REQUIRE_TOOLS says that they should be there."""
    for tool in (command.split()[0] for command in commands if command):
        if not shutil.which(tool):
            (pytest.fail if os.environ.get("MINIRT_REQUIRE_TOOLS") else pytest.skip)(
                f"{tool} is not installed"
            )


def shell(command, folder):
    done = subprocess.run(
        command.split(), cwd=folder, capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, f"{command}\n{done.stderr[-3000:]}"
    return done


def run_sources(board_name, folder, sources):
    """What a firmware of these C and object files prints. Neither compiler nor linker may warn."""
    board = BOARDS[board_name]
    need(board.compiler, board.emulator)
    if board.emulator:
        Path(folder, "board.ld").write_text(SCRIPT.format(*board[2:]))
        start = f"-nostartfiles -T board.ld {shutil.copy(Path(__file__).with_name('start.c'), folder)}"
        command = f"{board.emulator} -display none -monitor none -serial stdio -kernel firmware"
    else:
        Path(folder, "print.c").write_text(
            "#include <stdio.h>\nvoid print(const char *text) { fputs(text, stdout); }"
        )
        start, command = f"-std=c99 {STRICT} print.c", "./firmware"
    assert shell(f"{board.compiler} -Og {start} {' '.join(sources)} -o firmware", folder).stderr == ""
    done = shell(command, folder)
    return "".join(
        line for line in (done.stdout + done.stderr).splitlines(True) if not line.startswith("qemu")
    )


def compile_for(board_name, model, name="net", **options):
    target, *flags = board_name.split()
    return compile_model(model, target, name=name, header_name=f"{name}.h", fpu=not flags, **options)


def save(board_name, folder, name, files):
    """Gives the name of the code's file."""
    Path(folder, f"{name}.h").write_text(files.header)
    Path(folder, code := f"{name}.{'c' if board_name == 'c' else 'o'}").write_bytes(files.code)
    return code


def run_models(board_name, folder, models):
    """`models` maps names to (files, the inputs of each run, the bytes of each output).

    Gives, by name and run, the bytes of each output, or the code of a failed check.
    """
    arrays, calls = [], []
    for name, (files, runs, sizes) in models.items():
        calls.append(f"memset(memory, PAINT, sizeof memory); {name}_init(arena);")
        for inputs in runs:
            for index, values in enumerate(inputs):
                body, _ = initializer(np.frombuffer(values.tobytes(), np.uint8))
                calls.append(f"memcpy({name}_input(arena, {index}), given{len(arrays)}, {values.nbytes});")
                arrays.append(f"static const unsigned char given{len(arrays)}[] = {{{body}}};")
            calls.append(f"invoke({name}_invoke, {files.arena_bytes});")
            calls += [f"show({name}_output(arena, {index}), {size});" for index, size in enumerate(sizes)]
    fields = {
        "includes": "\n".join(f'#include "{name}.h"' for name in models),
        "arena": max(files.arena_bytes for files, *_ in models.values()),
        "arrays": "\n".join(arrays),
        "calls": "\n".join(calls),
    }
    Path(folder, "main.c").write_text(MAIN % fields)
    sources = [save(board_name, folder, name, files) for name, (files, *_) in models.items()]
    lines, results = iter(run_sources(board_name, folder, ["main.c", *sources]).split("\n")), {}
    for name, (files, runs, sizes) in models.items():
        for _ in runs:
            line = next(lines)
            assert line != "fault", name
            status, spoilt, stack = np.frombuffer(bytes.fromhex(line), np.int32)
            assert not spoilt and stack <= files.stack_bytes, (name, spoilt, stack, files.stack_bytes)
            outputs = [bytes.fromhex(next(lines)) for _ in sizes]
            results.setdefault(name, []).append(int(status) or outputs)
    return results
