"""Lightning's DDP, set up for lit_node."""

import os
import socket

from lightning.pytorch.strategies import DDPStrategy
from torch import distributed


class Ddp(DDPStrategy):
    def setup_distributed(self) -> None:
        """A run that meets on loopback listens nowhere else; torch would open every interface."""
        cluster = self.cluster_environment
        assert cluster is not None
        local = cluster.main_address == "127.0.0.1" and "TORCHELASTIC_RUN_ID" not in os.environ
        if local and not distributed.is_initialized():
            self.set_world_ranks()
            for library in ("GLOO", "NCCL"):
                os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))
            address, leads = (cluster.main_address, cluster.main_port), self.global_rank == 0
            listener = socket.create_server(address).detach() if leads else None
            store = distributed.TCPStore(
                *address, self.world_size, leads, master_listen_fd=listener
            )
            distributed.init_process_group(
                self._get_process_group_backend(),
                store=store,
                rank=self.global_rank,
                world_size=self.world_size,
                device_id=self.root_device if self.root_device.type == "cuda" else None,
            )
        super().setup_distributed()
