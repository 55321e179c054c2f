"""Rollouts corrected from a few sensors, beside the free one."""

from collections.abc import Sequence

from lit_node.assimilation.corrector import Corrector
from lit_node.assimilation.method import Method, PolicyName, SpreadingName
from lit_node.assimilation.space import ObservationSpace
from lit_node.evaluation.evaluation import Evaluation
from lit_node.model.model import Model

from .base import CaseCallback


class NudgedRollout(CaseCallback):
    """Corrected rollouts in every validation and test.

    Args:
        policies: Where the sensors go; one rollout each.
        spreading: How corrections spread. By default, each policy's own way.
        gain: A correction closes 1 - exp(-gain) of the innovation at a sensor.
        budget: The number of sensors. By default, one for every 64 values in a state, up to 256.
        window: The number of right-hand sides that a policy remembers.
        bandwidth: The width of the KDE's kernel, in sensor spacings.
        interval: The number of snapshots from one correction to the next.
        noise: The noise level of a reading, in standard deviations of the training data.
        every_n_epochs: How often it runs during training; 0 for the test alone.
    """

    def __init__(
        self,
        policies: Sequence[PolicyName] = ("deim_kde", "adaptive"),
        spreading: SpreadingName | None = None,
        gain: float = Method.gain,
        budget: int | None = None,
        window: int = Method.window,
        bandwidth: float = Method.bandwidth,
        interval: int = 1,
        noise: float = 0.0,
        every_n_epochs: int = 1,
    ) -> None:
        super().__init__(every_n_epochs)
        self.methods: dict[str, Method] = {
            policy: Method(
                policy, spreading, gain, budget, window, bandwidth, interval=interval, noise=noise
            )
            for policy in policies
        }

    def check(self, model: Model) -> None:
        for method in self.methods.values():
            Corrector(method, model)

    def before_case(self, evaluation: Evaluation) -> None:
        evaluation.methods.update(self.methods)

    def after_case(self, evaluation: Evaluation) -> None:
        for name, method in self.methods.items():
            evaluation.scores[f"{name}/mean_error"] = evaluation.curves[name].mean
            evaluation.scores["sensors"] = ObservationSpace(evaluation.model, method.budget).budget
