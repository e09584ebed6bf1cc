"""Builds C for a Cortex-M4 and runs it under QEMU. It needs gcc-arm-none-eabi and qemu-system-arm."""

import subprocess
import tempfile
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np

WARNINGS = ["-std=c99", "-Wall", "-Wextra", "-Wdouble-promotion", "-pedantic", "-Werror"]
_GCC = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-ffreestanding"]
_QEMU = ["qemu-system-arm", "-M", "mps2-an386", "-nodefaults", "-display", "none", "-semihosting", "-icount", "shift=7"]
_TICKS = 2**7 / 40  # of the board's 25 MHz timer, in an instruction of 2^7 ns

_LAYOUT = """SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    .data 0x20000000 : { *(.data*) *(.bss*) }
}"""

_MAIN = Template(r"""
#include <stdint.h>
#include "$header"
#define TIMER ((volatile uint32_t *)0xE000E010)
static const $real rows[][$inputs] = {$rows};

static void ask_host(uint32_t what, const void *with) {
    register uint32_t r0 __asm__("r0") = what;
    register const void *r1 __asm__("r1") = with;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void print(const void *data, unsigned size) {
    for (const uint8_t *byte = data; size--; ++byte) {
        const char text[] = {"0123456789abcdef"[*byte >> 4], "0123456789abcdef"[*byte & 15], 0};
        ask_host(4, text);
    }
}

__attribute__((noinline)) static void run(void) {
    static $real u[$outputs];
    $setup;
    for (unsigned row = 0; row < sizeof rows / sizeof *rows; ++row) {
        const $real *x = rows[row];
        const uint32_t before = TIMER[2];
        const int32_t flag = $call;
        const uint32_t ticks = (before - TIMER[2]) & 0xFFFFFF;
        print(&flag, sizeof flag), print(&ticks, sizeof ticks), print(u, sizeof u);
    }
}

static void start(void) {
    *(volatile uint32_t *)0xE000ED88 = 0xF << 20; /* turns the FPU on */
    TIMER[1] = 0xFFFFFF, TIMER[0] = 5;
    run();
    ask_host(0x18, (void *)0x20026); /* exits */
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20100000, start};
""")


class Run(NamedTuple):
    flash: int  # bytes of the export's code and constants
    flags: np.ndarray  # for each row: what the call returned,
    u: np.ndarray  # what it left in u,
    instructions: np.ndarray  # and how many it took, with the few that make the call. They are not cycles.


def run_on_cortex(export, rows, *, call=None, setup="", outputs=None, dtype="float32", options=("-O2",)):
    """Runs `setup` once, and then the int expression `call` with each row as x. It is linked with no C library."""
    rows, outputs = np.array(rows, dtype), outputs or len(export.error)
    main = _MAIN.substitute(
        header=export.header.name,
        real={"float32": "float", "float64": "double"}[dtype],
        inputs=rows.shape[1],
        outputs=outputs,
        rows=", ".join("{" + ", ".join(value.hex() for value in row) + "}" for row in rows.tolist()),
        setup=setup,
        call=call or f"{export.name}_control(x, u)",
    )
    with tempfile.TemporaryDirectory() as folder:

        def command(*words):
            return subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True, timeout=300)

        Path(folder, "main.c").write_text(main)
        Path(folder, "layout.ld").write_text(_LAYOUT)
        source = export.source.resolve()
        command(*_GCC, *WARNINGS, *options, "-c", source, "-o", "law.o")
        command(*_GCC, "-O2", "-nostdlib", "-I", source.parent, "-T", "layout.ld", "main.c", "law.o", "-lgcc")
        text, data = command("arm-none-eabi-size", "law.o").stdout.splitlines()[1].split()[:2]
        command(*_QEMU, "-chardev", "file,id=out,path=out", "-semihosting-config", "chardev=out", "-kernel", "a.out")
        printed = bytes.fromhex(Path(folder, "out").read_text())
    results = np.frombuffer(printed, [("flag", "<i4"), ("ticks", "<u4"), ("u", dtype, (outputs,))])
    return Run(int(text) + int(data), results["flag"], results["u"], np.rint(results["ticks"] / _TICKS).astype(int))
