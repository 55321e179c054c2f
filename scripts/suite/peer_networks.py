"""The two networks that most papers on learned time steppers use, and the settings to search."""

from typing import Any

from torch import Tensor, nn

from lit_node.data.layout import Layout

Settings = dict[str, Any]
# The first value of each setting is the usual one. `unroll` is the steps in a training rollout, and
# `noise` is added to its start, as a share of the typical change in a step.
_TRAINING = {
    "learning_rate": (3e-3, 1e-3, 1e-2),
    "batch": (8, 4, 16, 32),
    "unroll": (2, 1, 4, 8),
    "noise": (0.03, 0, 0.1),
}
CHOICES: dict[str, dict[str, tuple[Any, ...]]] = {
    "fno": {"width": (32, 16, 24, 48), "layers": (4, 2, 3), "modes": (32, 16, 48, 64), **_TRAINING},
    "resnet": {"width": (32, 16, 24, 48), "layers": (4, 2, 3, 6), "kernel": (3, 5), **_TRAINING},
}


class ResNet(nn.Module):
    """Residual blocks of two convolutions (He and others, 2016), without normalisation."""

    def __init__(self, layout: Layout, width: int, layers: int, kernel: int) -> None:
        super().__init__()
        kind = getattr(nn, f"Conv{layout.geometry.ndim}d")
        # Zeros beyond a wall tell the network where the wall is.
        padding = "circular" if all(layout.geometry.periods) else "zeros"

        def convolution(inputs: int = width) -> nn.Module:
            return kind(inputs, width, kernel, padding="same", padding_mode=padding)

        self.first, self.last = convolution(layout.channels), kind(width, layout.channels, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GELU(), convolution(), nn.GELU(), convolution()) for _ in range(layers)
        )

    def forward(self, states: Tensor) -> Tensor:
        values = self.first(states)
        for block in self.blocks:
            values = values + block(values)
        return self.last(values)


def build(kind: str, settings: Settings, layout: Layout) -> nn.Module:
    """A network from and to (batch, channel, *space)."""
    if kind == "resnet":
        return ResNet(layout, settings["width"], settings["layers"], settings["kernel"])
    from neuralop.models import FNO

    periodic, channels = all(layout.geometry.periods), layout.channels
    return FNO(
        tuple(min(settings["modes"], points) for points in layout.geometry.shape),
        channels,
        channels,
        settings["width"],
        settings["layers"],
        # Its authors' remedies for a domain that does not wrap.
        positional_embedding=None if periodic else "grid",
        domain_padding=None if periodic else 0.125,
    )
