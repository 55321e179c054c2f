"""The devices that lit_node runs on, and Lightning's DDP, set up for them."""

import os
import socket

import torch
from lightning.pytorch.strategies import DDPStrategy
from torch import distributed
from torch.distributed.constants import default_pg_timeout

from lit_node.support.errors import require


def require_float64(device: torch.device) -> None:
    """On a Mac, a plain `Trainer()` picks Apple's GPU, where torch would fail much later."""
    require(
        device.type != "mps",
        "Apple's GPUs (MPS) lack float64, which lit_node needs for times and statistics. Use "
        'Trainer(accelerator="cpu"), or --trainer.accelerator cpu.',
    )


class Ddp(DDPStrategy):
    def setup_distributed(self) -> None:
        """Ranks on one node listen on loopback alone. torch would open every interface."""
        cluster = self.cluster_environment
        assert cluster is not None
        local = cluster.main_address == "127.0.0.1" and "TORCHELASTIC_RUN_ID" not in os.environ
        if local and not distributed.is_initialized():
            self.set_world_ranks()
            for library in ("GLOO", "NCCL"):
                os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))
            address, leads = (cluster.main_address, cluster.main_port), self.global_rank == 0
            # Without this, NCCL would give up after its own 10 minutes, not Lightning's 30.
            timeout = self._timeout or default_pg_timeout
            listener = socket.create_server(address).detach() if leads else None
            store = distributed.TCPStore(
                *address, self.world_size, leads, timeout, master_listen_fd=listener
            )
            distributed.init_process_group(
                self._get_process_group_backend(),
                store=store,
                timeout=timeout,
                rank=self.global_rank,
                world_size=self.world_size,
                device_id=self.root_device if self.root_device.type == "cuda" else None,
            )
        super().setup_distributed()
