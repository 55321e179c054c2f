"""`simulate`: generate a built-in data set."""

from pathlib import Path

from lightning.pytorch.cli import LightningArgumentParser

from lit_node.commands.arguments import Arguments
from lit_node.commands.parser import App
from lit_node.data.outputs import write_several
from lit_node.simulators.base import cache_folder
from lit_node.support.errors import require
from lit_node.support.receipts import require_replaceable
from lit_node.support.terminal import say

_PURPOSE = "simulation"


def _add_options(parser: LightningArgumentParser) -> None:
    parser.add_argument("--output", type=str, help="A .nc or .csv file for all the trajectories.")


def simulate(options: list[str]) -> None:
    app = App("simulate", Arguments(options).options, _add_options)
    require(app.datamodule.simulator, "`simulate` needs a built-in data set: --config vortex.yaml.")
    if output := app.config["output"]:
        require_replaceable(Path(output).expanduser(), _PURPOSE)
    trajectories = app.datamodule.trajectories
    if output:
        write_several(Path(output).expanduser(), trajectories, _PURPOSE)
    say(f"{', '.join(each.name for each in trajectories)}: in {output or cache_folder()}")
