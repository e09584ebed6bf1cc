"""Times exported laws beside a compiled NMPC: `python benchmarks/exported.py [--laws FOLDER] [NAME...]`.

FOLDER holds a controller NAME.trimtab for each plant; one that is missing is learned by `solve` and saved there.
It needs CasADi, gcc, gcc-arm-none-eabi and qemu-system-arm.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from cortex import run_on_cortex
from host import on_host
from measure import reference
from nmpc import RealTimeIteration
from problems import PROBLEMS

import trimtab as tt

NATIVE = ["-O2", "-march=native", "-ffp-contract=fast"]  # for the law and the peer alike
STATES, STARTS = 1_000_000, 10


def row(name, controller, folder):
    problem, export = controller.problem, tt.export_c(controller, folder, name=name)
    x = np.random.default_rng(0).uniform(*export.holds_in.T, (STATES, len(problem.goal)))
    expected = controller(x)
    native, plain, board = on_host(export, options=NATIVE), on_host(export), run_on_cortex(export, x[:100])
    seen = 0
    for flags, u in native(x)[:2], plain(x)[:2], (board.flags, board.u):
        seen = np.maximum(seen, np.abs(u - expected[: len(u)]).max(axis=0))
        if flags.any() or (seen > export.error).any():
            raise SystemExit(f"{name}: C is off by {seen}, past its bound {export.error}, or raised a flag.")

    # In turns, so that both meet the same load on the machine.
    peer, theirs, ours = RealTimeIteration(problem, folder, NATIVE), [], []
    for start in reference(name)[0][:STARTS]:
        theirs.append(peer.run(start))
        ours += [[law(part, wait=True)[2] for law in (native, plain)] for part in np.split(x[:20_000], 10)]
    peer_time, (native_time, plain_time) = np.median(np.concatenate(theirs)), np.median(ours, axis=0)
    return {
        "plant": name,
        "NMPC µs": f"{1e6 * peer_time:.1f}",
        "NMPC home": f"{sum(map(bool, theirs))} of {STARTS}",
        "C ns": f"{1e9 * native_time:.0f}",
        "times faster": f"{peer_time / native_time:.0f}",
        "C ns, plain -O2": f"{1e9 * plain_time:.0f}",
        "M4 flash, bytes": board.flash,
        "M4 instructions": f"{board.instructions.min()} to {board.instructions.max()}",
        "error bound": f"{export.error.max():.2g}",
        "largest error seen": f"{seen.max():.2g}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--laws", type=Path)
    parser.add_argument("names", nargs="*", default=["pendulum", "reactor", "cartpole", "quadrotor"])
    arguments = parser.parse_args()
    for index, name in enumerate(arguments.names):
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(arguments.laws or folder, f"{name}.trimtab")
            if not saved.exists():
                saved.parent.mkdir(parents=True, exist_ok=True)
                tt.save(tt.solve(PROBLEMS[name]()), saved)
            thing = tt.load(saved)
            figures = row(name, getattr(thing, "controller", thing), folder)
        for cells in [figures, ["-"] * len(figures)] * (index == 0) + [figures.values()]:
            print("|", " | ".join(map(str, cells)), "|", flush=True)
