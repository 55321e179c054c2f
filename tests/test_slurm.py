"""A real one-node SLURM, in a network namespace that holds loopback alone."""

import os
import re
import socket
import subprocess
import time
from pathlib import Path

import pytest
import torch
from helpers import QUIET, SPECTRAL, command, last_weights, summary, waves

pytestmark = pytest.mark.slurm

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES
"""
SLOW = """
import os, pathlib, time, lightning
class Held(lightning.Callback):
    def on_train_batch_start(self, trainer, *rest):
        pathlib.Path("held_" + os.environ["SLURM_ARRAY_TASK_ID"]).touch()
        (stop,) = (each for each in trainer.callbacks if hasattr(each, "received"))
        while not (stop.received or os.path.exists("release")):
            time.sleep(0.1)
class Slow(lightning.Callback):
    def on_train_batch_start(self, trainer, *rest):
        time.sleep(0.2 * trainer.global_rank)
"""
FIT = (
    f"{SPECTRAL} --data.path waves.nc {QUIET} --data.batches_per_epoch 10 "
    "--trainer.max_epochs 4 --trainer.precision 64-true"
)
JOB = f"launch {FIT} --data.batch_size 2 --gpus 0 --tasks 2 --cpus 1 --trainer.callbacks slow.Slow"
HOSTILE = "$(touch x); y"


def slurm(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True).stdout


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, slurm("scontrol", "show", "job") + log(".")
        time.sleep(0.2)


def log(folder):
    return "".join(file.read_text() for file in Path(folder).rglob("slurm-*.out"))


def state(job):
    return dict(re.findall(r"(\w+)=(\S*)", slurm("scontrol", "show", "job", job)))


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run `make test-slurm`."
    subprocess.check_call(["ip", "link", "set", "lo", "up"])
    subprocess.check_call(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"])
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "slurm.conf").write_text(
        CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder)
    )
    os.environ |= {"SLURM_CONF": str(folder / "slurm.conf"), "MASTER_ADDR": "127.0.0.1"}
    files = [f"--{each}-file={folder / each}" for each in ("key", "pid", "seed")]
    daemons = [
        subprocess.Popen(["munged", "-F", "--force", f"--socket={folder}/munge.socket", *files])
    ]
    try:
        until((folder / "munge.socket").exists)
        daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
        until(lambda: "idle" in slurm("sinfo"))
        yield
    finally:
        slurm("scancel", "--partition=main")
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()


@pytest.fixture
def submit(in_empty_folder, capsys, monkeypatch, tmp_path):
    waves(20).isel(y=0, drop=True).to_netcdf("waves.nc")
    Path("slow.py").write_text(SLOW)
    monkeypatch.syspath_prepend(tmp_path)

    def submitted(*options):
        command(*options)
        return re.search(r"Submitted batch job (\d+)", capsys.readouterr().out)[1]

    return submitted


def test_a_signalled_job_requeues_and_completes(submit):
    job = submit(JOB, f"--run_dir '{HOSTILE}'")
    until(lambda: "Epoch 1" in log(HOSTILE))
    slurm("scancel", "--batch", "--signal=USR1", job)
    until(lambda: state(job)["JobState"] == "COMPLETED")
    assert state(job)["Restarts"] == "1"
    assert "Stopped by SIGUSR1" in log(HOSTILE)
    assert summary(HOSTILE)["finished"]
    assert not Path("x").exists()
    command(f"fit {FIT} --data.batch_size 4 --run_dir alone")
    torch.testing.assert_close(last_weights(HOSTILE), last_weights("alone"), rtol=0, atol=1e-3)


def test_a_cancelled_job_never_reports_success(submit):
    job = submit(JOB, "--run_dir run")
    until(lambda: "Epoch 1" in log("run"))
    slurm("scancel", job)
    until(lambda: state(job)["JobState"] not in ("RUNNING", "COMPLETING"))
    assert (state(job)["JobState"], state(job)["Restarts"]) == ("CANCELLED", "0")
    assert state(job)["ExitCode"] != "0:0"
    assert not summary("run")["finished"]


def test_an_array_trains_each_seed(submit):
    submit(f"launch {FIT} --gpus 0 --cpus 1 --seeds [3,4] --run_dir seeds")
    until(lambda: not slurm("squeue", "--noheader"))
    assert all(summary(f"seeds/{name}")["finished"] for name in ("0_seed_3", "1_seed_4"))
    command("compare seeds")


def test_an_arrays_last_task_requeues_alone(submit):
    """That task's job id is the array's. The first task is still running, and must not notice."""
    job = submit(
        f"launch {FIT} --gpus 0 --cpus 1 --seeds [3,4] --run_dir seeds",
        "--trainer.callbacks slow.Held",
    )
    until(lambda: len(list(Path().glob("held_*"))) == 2)
    assert state(f"{job}_1")["JobId"] == job
    slurm("scancel", "--batch", "--signal=USR1", f"{job}_1")
    until(lambda: state(f"{job}_1")["Restarts"] == "1")
    Path("release").touch()
    until(lambda: not slurm("squeue", "--noheader"))
    tasks = [state(f"{job}_{task}") for task in (0, 1)]
    assert [(each["JobState"], each["Restarts"]) for each in tasks] == [
        ("COMPLETED", "0"),
        ("COMPLETED", "1"),
    ]
    assert log("seeds").count("Stopped by SIGUSR1") == 1
    assert all(summary(f"seeds/{name}")["finished"] for name in ("0_seed_3", "1_seed_4"))
