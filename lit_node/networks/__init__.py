"""Learned right-hand sides."""

from lit_node.networks.base import Network
from lit_node.networks.cnn import ConvNetwork
from lit_node.networks.spectral import SpectralNetwork

__all__ = ["ConvNetwork", "Network", "SpectralNetwork"]
