"""`launch`: write an sbatch script, check it against the config, and submit it."""

import itertools
import json
import math
import shutil
import subprocess
import sys
from dataclasses import fields, replace
from glob import glob
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.cli import LightningArgumentParser

from lit_node.commands.arguments import Arguments
from lit_node.commands.defaults import with_default_config
from lit_node.commands.fit import add_fit_options
from lit_node.commands.parser import App
from lit_node.runs.checkpoint import find_checkpoint
from lit_node.runs.folder import RunFolder, slug
from lit_node.runs.slurm import Job
from lit_node.support.errors import require
from lit_node.support.files import write_text
from lit_node.support.terminal import say

# SLURM's default limit on the size of an array.
_MAX_RUNS = 1000


def _add_options(parser: LightningArgumentParser) -> None:
    add_fit_options(parser)
    parser.add_class_arguments(Job, instantiate=False)
    add = parser.add_argument
    add("--seeds", type=list[int] | None, help="An array with a run for each.")
    add(
        "--vary",
        type=dict[str, list[Any]] | None,
        help="An array over settings, for each seed: '{model.learning_rate: [0.01, 0.02]}'",
    )
    add("--dry_run", action="store_true", help="Print the script. Write and submit nothing.")


def launch(options: list[str]) -> None:
    app, arguments = with_default_config("launch", Arguments(options), _add_options)
    settings, job = app.config, _job(app)
    configs = _configs(app, arguments, job)
    extra = []
    if source := settings["warm_start"]:
        extra = ["--warm_start", str(find_checkpoint(source).resolve())]
    name, dry = next(iter(arguments.config_names), "run"), settings["dry_run"]
    require(
        dry or shutil.which("sbatch"),
        "There is no sbatch on this machine. Launch from the cluster, or look with --dry_run.",
    )
    if settings["run_dir"]:
        root = Path(settings["run_dir"]).expanduser()
        require(
            not root.exists() or (root.is_dir() and not any(root.iterdir())),
            f"{root} is not empty. Give a new --run_dir, or go on with `sbatch job.sbatch` in it.",
        )
    else:
        root = RunFolder.next_free(name) if dry else RunFolder.new(name).path
    root = root.resolve()
    runs = [str(root / label) for label in configs]
    script = job.script(slug(root.name), sys.executable, str(Path.cwd()), runs, extra)
    if dry:
        say(script.rstrip())
        return
    # Each run gets its settings now, so that later edits cannot reach a job in the queue.
    for label, config in configs.items():
        folder = RunFolder(root / label)
        if len(configs) > 1:
            config["wandb"]["group"] = config["wandb"]["group"] or root.name
        folder.update_summary(finished=False)
        write_text(folder.config, yaml.safe_dump(config, sort_keys=False))
    write_text(root / "job.sbatch", script)
    result = subprocess.run(["sbatch", "job.sbatch"], cwd=root, capture_output=True, text=True)
    require(
        result.returncode == 0,
        f"{' '.join(result.stderr.split())}. Mend {root / 'job.sbatch'}, and submit it from there.",
    )
    say(f"{result.stdout.strip()}: {len(runs)} run{'s' * (len(runs) > 1)} in {root}")


def _job(app: App) -> Job:
    """The request, filled in from the config, with which it must agree."""
    job = Job(**{each.name: app.config[each.name] for each in fields(Job)})
    trainer = app.config["trainer"]
    nodes, devices = trainer["num_nodes"], app.ranks // trainer["num_nodes"]
    on_gpu = trainer["accelerator"] in ("cuda", "gpu")
    gpus = job.gpus if job.gpus is not None else devices if on_gpu else 0
    require(not (gpus and job.tasks), "Each GPU gets one process. Drop --tasks, or give --gpus 0.")
    job = replace(job, nodes=job.nodes or nodes, gpus=gpus, tasks=job.tasks or devices)
    for setting, stated, asked in (
        ("num_nodes", nodes, job.nodes),
        ("devices", devices, gpus or job.tasks),
    ):
        require(
            stated in (1, asked),
            f"The config sets trainer.{setting} to {stated}, but the job would get {asked}. "
            "Change one of them.",
        )
    return job


def _configs(app: App, arguments: Arguments, job: Job) -> dict[str, dict[str, Any]]:
    """Each run's checked settings, by the name of its subfolder."""
    axes = dict(app.config["vary"] or {})
    if app.config["seeds"] is not None:
        axes["seed_everything"] = app.config["seeds"]
    count = math.prod(map(len, axes.values()))
    require(0 < count <= _MAX_RUNS, f"That is {count} runs. Ask for 1 to {_MAX_RUNS}.")
    configs = {}
    for number, values in enumerate(itertools.product(*axes.values())):
        chosen = dict(zip(axes, values, strict=True))
        changes = [f"--{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in chosen.items()]
        own = App("launch", [*arguments.options, *changes], _add_options) if changes else app
        config, data = own.resolved(), own.datamodule
        require(data.path or data.simulator, "No data. Give --data.path FILE, or another config.")
        if path := config["data"]["path"]:
            found = Path(path).exists() or glob(path)  # noqa: PTH207
            require(found, f"There is no file {data.path}. Check the path.")
        config["trainer"] |= {
            "accelerator": "cuda" if job.gpus else "cpu",
            "devices": job.gpus or job.tasks,
            "num_nodes": job.nodes,
        }
        words = (
            f"{k.rpartition('.')[2].removesuffix('_everything')}_{v}" for k, v in chosen.items()
        )
        configs[slug(f"{number}_{'_'.join(words)}")[:80] if count > 1 else ""] = config
    return configs
