"""The sbatch script of one run, or of an array of runs."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from lit_node.support.errors import require, require_at_least

_TIME = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")
# A job that makes no progress must not requeue itself for ever.
_MAX_REQUEUES = 100

_BODY = """
# Before the time limit, SLURM signals this script. The ranks then save and stop, and it requeues.
requeue=no
trap 'requeue=yes; scancel --signal=USR1 "$job"' USR1
trap 'stopped=yes' TERM

srun --kill-on-bad-exit --cpus-per-task={cpus} {command} &
step=$!
# A trap interrupts wait, so wait until the ranks have really gone.
while wait "$step"; status=$?; kill -0 "$step" 2>/dev/null; do :; done

if [[ -n ${{stopped-}} ]]; then
    exit 143
elif [[ $status != 0 && $requeue == yes && ${{SLURM_RESTART_COUNT-0}} -lt {limit} ]]; then
    scontrol requeue "$job"
fi
exit "$status"
"""


@dataclass
class Job:
    """A SLURM job.

    Args:
        nodes: The number of nodes. By default, the config's.
        gpus: GPUs per node, with a process on each. By default, the config's; 0 runs on CPUs.
        tasks: Processes per node, if there are no GPUs.
        cpus: CPU cores per process.
        time: The limit of one stretch, as HH:MM:SS or D-HH:MM:SS.
        warning: Seconds before that limit at which the job saves and requeues.
        partition: The cluster's partition to run in.
        account: The account to charge.
        sbatch: More sbatch options, such as [--mem=64G].
        setup: Shell lines to run first, such as [module load cuda]. They are written as given.
    """

    nodes: int | None = None
    gpus: int | None = None
    tasks: int | None = None
    cpus: int = 4
    time: str = "04:00:00"
    warning: int = 300
    partition: str | None = None
    account: str | None = None
    sbatch: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        require_at_least(
            1, nodes=self.nodes, tasks=self.tasks, cpus=self.cpus, warning=self.warning
        )
        require_at_least(0, gpus=self.gpus)
        found = _TIME.fullmatch(self.time)
        require(found, f"time is {self.time!r}. Write it as HH:MM:SS or D-HH:MM:SS.")
        assert found
        days, hours, minutes, seconds = map(int, found.groups("0"))
        # SLURM may signal up to a minute early.
        require(
            ((days * 24 + hours) * 60 + minutes) * 60 + seconds > self.warning + 60,
            f"{self.time} leaves no time before the warning. Raise --time or lower --warning.",
        )
        for option in self._named_options():
            require(
                re.fullmatch(r"--[\w-]+(=[^\s'\"#\\]+)?", option),
                f"{option!r} is no plain sbatch option. Write it as --name=value, without spaces.",
            )

    def _named_options(self) -> list[str]:
        named = {"partition": self.partition, "account": self.account}
        return [*(f"--{name}={value}" for name, value in named.items() if value), *self.sbatch]

    def script(
        self, name: str, python: str, directory: str, runs: Sequence[str], extra: Sequence[str] = ()
    ) -> str:
        """`name` must be a plain word. Each run folder holds its config.yaml."""
        array = len(runs) > 1
        options = [
            f"--job-name=lit_node-{name}",
            f"--nodes={self.nodes}",
            f"--ntasks-per-node={self.gpus or self.tasks}",
            *([f"--gpus-per-node={self.gpus}"] if self.gpus else []),
            f"--cpus-per-task={self.cpus}",
            f"--time={self.time}",
            f"--signal=B:USR1@{self.warning}",
            "--requeue",
            "--open-mode=append",
            f"--output=slurm-{'%A_%a' if array else '%j'}.out",
            *([f"--array=0-{len(runs) - 1}"] if array else []),
            *self._named_options(),
        ]
        lines = ["#!/bin/bash", *(f"#SBATCH {option}" for option in options), "", *self.setup]
        lines += [f"cd {shlex.quote(directory)} || exit", f"export OMP_NUM_THREADS={self.cpus}"]
        if array:
            lines += ["runs=(", *(f"    {shlex.quote(run)}" for run in runs), ")"]
            lines.append("run=${runs[$SLURM_ARRAY_TASK_ID]}")
            # The last task's SLURM_JOB_ID is the array's own, and would address every task.
            lines.append("job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID")
        else:
            lines += [f"run={shlex.quote(runs[0])}", "job=$SLURM_JOB_ID"]
        command = shlex.join([python, "-m", "lit_node", "fit", *extra])
        command += ' --config "$run/config.yaml" --run_dir "$run"'
        return "\n".join(
            [*lines, _BODY.format(command=command, cpus=self.cpus, limit=_MAX_REQUEUES)]
        )
