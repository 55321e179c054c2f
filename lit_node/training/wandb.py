"""Weights & Biases. It never prompts, and never holds a run up for long."""

import hashlib
import math
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger

import lit_node
from lit_node.runs.folder import RunFolder, is_leader
from lit_node.support.terminal import say

# The last upload may carry figures and a checkpoint, so it gets this many times the timeout.
_UPLOAD_TIMEOUTS = 10


@dataclass
class WandbSettings:
    """Weights & Biases.

    Args:
        mode: auto follows W&B's own settings, such as WANDB_MODE and `wandb offline`. Without a
            login, a run is offline.
        project: The W&B project.
        entity: The W&B team or user.
        group: Groups runs, such as the seeds of one setting.
        tags: Of the run.
        artifacts: Upload the best checkpoint when training ends.
        timeout: Seconds to wait for the server before logging offline. The last upload gets ten
            times as long.
    """

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "lit_node"
    entity: str | None = None
    group: str | None = None
    tags: list[str] = field(default_factory=list)
    artifacts: bool = False
    timeout: float = 30

    def resolved_mode(self) -> str:
        """Never online without a key, because W&B would prompt for one and wait for ever."""
        if self.mode in ("offline", "disabled"):
            return self.mode
        own = _own_settings()
        mode = own.mode if self.mode == "auto" else self.mode
        if mode == "disabled":
            return mode
        return "offline" if mode in ("offline", "dryrun") or not _logged_in(own) else "online"


def _own_settings() -> Any:
    """W&B's settings files, which its commands write, and then the environment.

    `wandb.setup` reads the same, but it starts a service and keeps what it found first.
    """
    import wandb

    folder = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    settings = wandb.Settings(settings_system=str(folder / "settings"), quiet=True)
    settings.update_from_system_settings()
    settings.update_from_env_vars(dict(os.environ))
    return settings


def _logged_in(settings: Any) -> bool:
    # wandb.login would tell too, but it may contact the server.
    from wandb.errors import AuthenticationError
    from wandb.sdk.lib.wbauth import read_netrc_auth

    try:
        return bool(
            settings.api_key
            or settings.identity_token_file
            or read_netrc_auth(host=settings.base_url)
        )
    except AuthenticationError:
        # The stored key is malformed. W&B will say so, and the run will then log offline.
        return True


def code_version() -> str:
    """The release number, and a digest of the source that tells edited copies apart."""
    digest = hashlib.sha256()
    for file in sorted(Path(lit_node.__file__).parent.rglob("*.py")):
        if file.parent.name != "callbacks":  # only a wheel has that folder inside the package
            digest.update(file.read_bytes())
    return f"{lit_node.__version__}+{digest.hexdigest()[:10]}"


@contextmanager
def wandb_logger(
    settings: WandbSettings | None, folder: RunFolder, config: dict[str, Any]
) -> Iterator[WandbLogger | None]:
    """Every command on a run folder adds to the same W&B run."""
    if settings is None or not is_leader() or settings.resolved_mode() == "disabled":
        yield None
        return
    run, failed = _start(settings, folder, config), True
    run.define_metric("*", step_metric="trainer/global_step")
    try:
        yield WandbLogger(experiment=run)
        failed = False
    finally:
        run.summary.update(_best_values(folder))
        run.finish(exit_code=int(failed))


def _best_values(folder: RunFolder) -> dict[str, float]:
    """The lowest loss and errors. The folder has those from before a restart; W&B may not."""
    best: dict[str, float] = {}
    for row in folder.metrics():
        for name, value in row.items():
            ranked = name == "train/loss" or (name.startswith("val/") and name.endswith("error"))
            if ranked and value < best.get(f"best/{name}", math.inf):
                best[f"best/{name}"] = value
    return best


def _start(settings: WandbSettings, folder: RunFolder, config: dict[str, Any]) -> Any:
    import wandb

    summary = folder.summary
    # In a W&B sweep, the agent has already chosen the run's id.
    identifier = summary.get("wandb_id") or os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)
    folder.update_summary(wandb_id=identifier)
    origin = {name: summary[name] for name in ("fingerprint", "code_version") if name in summary}

    limits: Any = {
        "init_timeout": settings.timeout,
        "finish_timeout": _UPLOAD_TIMEOUTS * settings.timeout,
    }
    quiet: Any = {"silent": True}

    def start(mode: Any) -> Any:
        return wandb.init(
            mode=mode,
            # W&B's service keeps the working folder of the process's first run.
            dir=folder.path.absolute(),
            id=identifier,
            name=folder.path.resolve().name,
            # Offline too, so that `wandb sync` appends a resumed stretch to the earlier ones.
            resume="allow",
            config=config | origin,
            project=settings.project,
            entity=settings.entity,
            group=settings.group,
            tags=settings.tags,
            settings=wandb.Settings(console="off", **(limits if mode == "online" else quiet)),
        )

    try:
        return start(settings.resolved_mode())
    except wandb.Error as error:
        say(f"W&B cannot be reached, so this run logs offline: {str(error).splitlines()[0]}")
        wandb.teardown()
        return start("offline")


def log_checkpoint(logger: WandbLogger, file: Path) -> None:
    run = logger.experiment
    run.log_artifact(file, name=f"model-{run.id}", type="model", aliases=["best"])
