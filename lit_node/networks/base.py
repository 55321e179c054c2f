"""The contract of a learned right-hand side."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from torch import Generator, Tensor, nn

from lit_node.data.layout import Layout
from lit_node.data.profile import Profile
from lit_node.data.trajectory import Trajectory
from lit_node.networks.physics import Physics
from lit_node.numerics.integrate import VectorField

# Gives the standardised states of the batch, and their rates.
Sample = Callable[[], tuple[Tensor, Tensor]]


class Reduced(NamedTuple):
    """A smaller system with the same rollout, once `expand` has turned its path into states."""

    start: Tensor
    field: VectorField
    expand: Callable[[Tensor], Tensor]


class Network(nn.Module):
    """Maps standardised states (batch, *space, channel) to rates of order one.

    The constructor takes settings alone, so that a config can name it before any data is read.
    """

    settings: dict[str, Any]
    takes_inputs = True
    # Whether it can train on data in which each trajectory has a mesh of its own.
    takes_several_meshes = False
    # If so, its rates are per unit of the data's time, and it holds still what must not move.
    gives_true_rates = False
    # If so, a channel whose own zero is near is scaled but not centred.
    keeps_zero = False
    # Whether mixed precision applies. A rate in which large terms nearly cancel needs float32.
    takes_half_precision = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # A checkpoint stores these in place of a pickled object.
        network = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        network.__dict__["settings"] = dict(zip(names, args, strict=False)) | kwargs
        return network

    @property
    def physics(self) -> Physics | None:
        """The user's own terms, if `model.physics.attach` has added any."""
        return self._modules.get("known")  # type: ignore[return-value]

    def size_for(self, profile: Profile) -> None:
        """Before `build`, choose what the settings leave to the data, and note it in `settings`."""

    def build(self, layout: Layout) -> None:
        """Create the parameters and buffers for states of this layout."""
        raise NotImplementedError

    def calibrate(self, states: Tensor, profile: Profile) -> None:
        """Set buffers from a sample of standardised training states, once, before training."""

    def held(self) -> Tensor | None:
        """After `calibrate`, the values (*space, channel) that the network never changes."""
        return None

    @property
    def carries_over(self) -> bool:
        """Whether the trained network also runs on another mesh, through `on`."""
        return False

    def on(self, trajectory: Trajectory) -> Self:
        """The network for a trajectory's mesh. It shares its weights with this one."""
        raise NotImplementedError

    def bind(self) -> VectorField:
        """`forward`, with the work that no state enters done once for a whole rollout."""
        return self

    def reduced(self, state: Tensor, evolving: Tensor) -> Reduced | None:
        """From one standardised state, with rates per unit of the data's time."""
        return None

    def dormant_rate(self) -> float:
        """The fastest rate of any part that is inactive on the training states, to set the step."""
        return 0.0

    def side_loss(self, sample: Sample, generator: Generator) -> Tensor | float:
        """A regularisation or auxiliary term, which training adds to the rmse loss."""
        return 0.0
