import os
import subprocess
from pathlib import Path

import pytest
import yaml
from helpers import command

from lit_node.commands.arguments import Arguments
from lit_node.commands.defaults import with_default_config
from lit_node.runs.slurm import Job
from lit_node.support.errors import UserError

STORED = Path(__file__).parent / "stored_runs"
HOSTILE = "$(touch x); y 'z'\n#SBATCH --oops"


def test_a_dry_run_takes_the_shape_from_the_config_and_writes_nothing(capsys):
    command("launch --config vortex_paper.yaml --config a100_nodes.yaml --dry_run --account lab")
    lines = capsys.readouterr().out.splitlines()
    for option in ("nodes=2", "ntasks-per-node=4", "gpus-per-node=4", "account=lab", "requeue"):
        assert f"#SBATCH --{option}" in lines
    assert not list(Path().iterdir())


def test_an_array_gives_each_task_its_settings_and_names_stay_text(tmp_path, monkeypatch):
    Path("bin").mkdir()
    for name, body in {"sbatch": "echo Submitted", "srun": "printf '%s\\0' \"$@\" >called"}.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    command(
        f'launch --config vortex.yaml --nodes 3 --gpus 2 --run_dir "{HOSTILE}" --seeds [5,6]',
        "--vary '{model.learning_rate: [1e-3, 0.5]}'",
    )
    script = Path(HOSTILE, "job.sbatch")
    subprocess.check_call(["bash", script])
    assert "#SBATCH --oops" not in script.read_text().partition("\ncd ")[0]
    assert not Path("x").exists()
    *_, file, _, folder, _ = Path("called").read_text().split("\0")
    assert Path(folder).parent == tmp_path / HOSTILE
    config = yaml.safe_load(Path(file).read_text())
    assert (config["seed_everything"], config["model"]["learning_rate"]) == (6, 0.5)
    assert (config["trainer"]["num_nodes"], config["trainer"]["devices"]) == (3, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--config a100_node.yaml --gpus 2", "devices to 4, but the job would get 2"),
        ("--time 90", "HH:MM:SS"),
        ("--time 00:03:00", "no time before the warning"),
        ("--partition 'a b'", "no plain sbatch option"),
        ("--vary '{model.solver: [rk4, rk5]}'", "Unknown solver"),
        ("--data.path nope.nc", "no file"),
        ("--seeds []", "0 runs"),
    ],
)
def test_a_job_that_cannot_work_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        command(f"launch --config vortex.yaml --dry_run {options}")


@pytest.mark.parametrize(("runs", "address"), [(["a"], "70"), (["a", "b"], "70_1")])
def test_a_job_signals_and_requeues_itself_alone(runs, address, tmp_path):
    """In an array's last task, SLURM_JOB_ID is the whole array's."""
    stubs = {
        "srun": "kill -USR1 $PPID; until [ -e calls ]; do sleep 0.01; done; exit 138",
        "scancel": 'echo "$@" >>calls',
        "scontrol": 'echo "$@" >>calls',
    }
    for name, body in stubs.items():
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
    ids = {"SLURM_JOB_ID": "70", "SLURM_ARRAY_JOB_ID": "70", "SLURM_ARRAY_TASK_ID": "1"}
    script = Job(nodes=1, tasks=1).script("job", "python", str(tmp_path), runs)
    environment = ids | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-c", script], env=environment, timeout=30)
    assert Path("calls").read_text() == f"--signal=USR1 {address}\nrequeue {address}\n"


@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ("--config table.yaml --config a100.yaml", "64-true"),
        ("--config table.yaml --config a100.yaml --config a100_nodes.yaml", "64-true"),
        ("--config table.yaml --config a100.yaml --trainer.precision 32-true", "32-true"),
        (f"--data.path {STORED}/tank.csv --config a100.yaml", "64-true"),
        ("--config vortex_paper.yaml --config a100.yaml", "bf16-mixed"),
    ],
)
def test_a_hardware_config_keeps_a_models_float64(options, precision):
    app = with_default_config("fit", Arguments(options.split()), lambda parser: None)[0]
    assert app.config["trainer"]["precision"] == precision
