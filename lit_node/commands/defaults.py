"""Choosing table.yaml, grid.yaml or mesh.yaml for a user's file."""

import json
from argparse import ArgumentError
from collections.abc import Callable

from lightning.pytorch.cli import LightningArgumentParser

from lit_node.commands.arguments import Arguments
from lit_node.commands.parser import App, parse_leniently
from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.runs.config import shipped
from lit_node.training.datamodule import DataModule


def config_for(layout: Layout) -> str:
    if not layout.geometry.ndim:
        return "table"
    return "grid" if isinstance(layout.geometry, Grid) else "mesh"


def with_default_config(
    command: str, arguments: Arguments, add_options: Callable[[LightningArgumentParser], None]
) -> tuple[App, Arguments]:
    """The app, and its arguments. Unless a config names a network, the data's kind decides.

    The shipped config then goes first, so that all of the user's settings override it.
    """
    decided = arguments.configures("model.network") or arguments.asks_for_help
    data = None if decided else _data_alone(arguments)
    if data is None or not data.path:
        return App(command, arguments.options, add_options), arguments
    name = config_for(data.trajectories[0].layout)
    # By its full path, since a file of the same name in the working folder would take its place.
    extended = Arguments([f"--config={shipped() / f'{name}.yaml'}", *arguments.given])
    extended.config_names = arguments.config_names or [name]
    app = App(command, extended.options, add_options)
    app.datamodule.trajectories = data.trajectories  # so that the file is read once
    return app, extended


def _data_alone(arguments: Arguments) -> DataModule | None:
    """From the data's settings only: the others may need the config that is yet to be chosen."""
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_argument("--config", action="config")
    parser.add_lightning_class_args(DataModule, "data")
    sections = [
        {key: value for key, value in config.items() if key.partition(".")[0] == "data"}
        for config in arguments.configs
    ]
    options = [f"--config={json.dumps(each, default=str)}" for each in sections if each]
    options += [each for each in arguments.options if each.startswith(("--data.", "--data="))]
    try:
        settings = parse_leniently(parser, options)
    except ArgumentError:
        return None  # the full parser will explain it
    return parser.instantiate(settings)["data"] if settings["data"]["path"] else None
