"""`simulate`: generate a built-in data set."""

from pathlib import Path

from lightning.pytorch.cli import LightningArgumentParser

from lit_node.commands.arguments import Arguments
from lit_node.commands.parser import App
from lit_node.data.writer import write_trajectories
from lit_node.simulators.base import cache_folder
from lit_node.support.errors import require
from lit_node.support.terminal import say


def _add_options(parser: LightningArgumentParser) -> None:
    parser.add_argument("--output", type=str, help="A NetCDF file for all the trajectories.")


def simulate(options: list[str]) -> None:
    app = App("simulate", Arguments(options).options, _add_options)
    require(app.datamodule.simulator, "`simulate` needs a built-in data set: --config vortex.yaml.")
    trajectories, output = app.datamodule.trajectories, app.config["output"]
    if output:
        write_trajectories(Path(output).expanduser(), trajectories)
    say(f"{', '.join(each.name for each in trajectories)}: in {output or cache_folder()}")
