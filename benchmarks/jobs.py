"""The three whole jobs on a Cortex-M4: `python benchmarks/jobs.py [--laws FOLDER]`.

FOLDER holds what `trimtab design examples/NAME.py` saves. Without it the laws are LQR's. Each step is given the
readings of the example's own run. It needs gcc-arm-none-eabi and qemu-system-arm.
"""

import argparse
import contextlib
import io
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
from cortex import run_on_cortex

import trimtab as tt

EXAMPLES = Path(__file__).parents[1] / "examples"
CALLS = {  # of init and of step, on a row x of readings and then setpoints
    "furuta": ("rows[0], 0", "x, u"),
    "boost": ("rows[0], 0, 0, rows[0] + 2", "x, x + 2, u"),
    "reactor": ("rows[0], 0", "x, u"),
}


def on_cortex(name, export, given):
    init, step = CALLS[name]
    setup = f"static {name}_state s; {name}_init(&s, {init})"
    return run_on_cortex(export, given, setup=setup, call=f"{name}_step(&s, {step})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--laws", type=Path)
    laws = parser.parse_args().laws
    sys.path.insert(0, str(EXAMPLES))
    print("| job | flash, bytes | instructions a step, median | most |\n| - | - | - | - |")
    for name in CALLS:
        job = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        law = tt.load(laws / f"{name}.trimtab").controller if laws else tt.lqr(job["problem"])
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            export = tt.export_c(job["adapting"](law) if "adapting" in job else law, folder, name=name)
            _, given, u = job["run"](export)
            run = on_cortex(name, export, given)
        if run.flags.any() or (run.u != u).any():
            raise SystemExit(f"{name}: the Cortex-M4 raised a flag, or differs from the host.")
        print(f"| {name} | {run.flash} | {np.median(run.instructions):.0f} | {run.instructions.max()} |", flush=True)
