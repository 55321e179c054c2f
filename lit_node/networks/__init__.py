"""Learned right-hand sides."""

from lit_node.networks.base import Network
from lit_node.networks.cnn import ConvNetwork
from lit_node.networks.field.mesh.network import MeshFieldNetwork
from lit_node.networks.field.network import FieldNetwork
from lit_node.networks.global_graph import GlobalGraphNetwork
from lit_node.networks.gnn import GraphNetwork
from lit_node.networks.mlp import MlpNetwork
from lit_node.networks.pod import PodNetwork
from lit_node.networks.reduced import ReducedNetwork
from lit_node.networks.spectral import SpectralNetwork
from lit_node.networks.table import TableNetwork

__all__ = [
    "ConvNetwork",
    "FieldNetwork",
    "GlobalGraphNetwork",
    "GraphNetwork",
    "MeshFieldNetwork",
    "MlpNetwork",
    "Network",
    "PodNetwork",
    "ReducedNetwork",
    "SpectralNetwork",
    "TableNetwork",
]
