"""The command line. It imports a command only when asked for it, so help and typos are quick."""

import difflib
import errno
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from lit_node import __version__
from lit_node.support.errors import UserError, out_of_memory_explained

COMMANDS = {
    "fit": "Train, then test the best checkpoint:  fit --data.path FILE, or --config vortex.yaml",
    "test": "Score a run:  test --run_dir DIR, or --ckpt_path FILE",
    "predict": "Roll a run's model out:  predict --run_dir DIR [--horizon T] [--output FILE]",
    "inspect": "Say how a data file is understood:  inspect FILE [reader options]",
    "assimilate": "Compare sensor policies:  assimilate --run_dir DIR [--config SWEEP.yaml]",
    "place": "Recommend where to fix sensors:  place --run_dir DIR [--count N] [--region BOUNDS]",
    "explain": "The equation, equilibria and broken laws:  explain --run_dir DIR",
    "export": "The model as an ONNX file:  export --run_dir DIR [--output model.onnx]",
    "compare": "Runs side by side:  compare DIR...",
    "launch": "Submit to SLURM:  launch --config NAME.yaml --nodes N --gpus G [--dry_run]",
    "simulate": "Generate a built-in data set:  simulate --config vortex.yaml [--output FILE.nc]",
}


def _usage() -> str:
    lines = [f"  {name:<11} {job}" for name, job in COMMANDS.items()]
    return "\n".join(
        ["usage: lit-node COMMAND [options]", "", *lines, "", "COMMAND --help lists its options."]
    )


def _imported(name: str) -> ModuleType:
    """Import with the garbage collector off: it would scan a million objects that all stay."""
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[name]


def run(arguments: Sequence[str]) -> None:
    name, *options = arguments or ["--help"]
    if name in ("-h", "--help"):
        print(_usage())
    elif name == "--version":
        print(__version__)
    elif name in COMMANDS:
        with out_of_memory_explained():
            getattr(_imported(f"lit_node.commands.{name}"), name)(options)
    else:
        near = difflib.get_close_matches(name, COMMANDS, 1)
        hint = f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(COMMANDS)}."
        raise UserError(f"Unknown command {name!r}. {hint}")


def main() -> None:
    try:
        run(sys.argv[1:])
    except (UserError, OSError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        remedy = ". Free some room, and run the same command again." * full
        print(f"error: {error}{remedy}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
