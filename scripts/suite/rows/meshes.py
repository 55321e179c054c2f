"""Fields on meshes: from new states, and on meshes that training never saw."""

from functools import partial

from lit_node import read
from suite.generators import meshes
from suite.row import Check, Predictor, Row
from suite.trial import Fit


def other(predict: Predictor, fit: Fit) -> float:
    """The error on the run that lies beside the fit's folder."""
    (run,) = read(fit.path.with_name("other.npz"))
    return fit.error(predict, run)


def held_out(predict: Predictor, fit: Fit) -> float:
    return max(fit.error(predict, case.trajectory) for case in fit.splits.val + fit.splits.test)


BLOBS = (
    Check(0.03, "new blobs"),
    Check(1 / 3, "new blobs, against DMD", of="dmd"),
    Check(0.03, "the far blob", other),
    Check(1 / 3, "the far blob, against DMD", other, of="dmd"),
)
HOLES = (Check(0.02, "the last two radii", held_out), Check(0.05, "twice as fine", other))

ROWS = [
    Row("blobs", meshes.blobs, BLOBS, 3, "runs"),
    Row("holes", meshes.holes, HOLES, 3, "runs"),
    Row("shapes_2d", partial(meshes.reaction, 2), (Check(0.03),), 5, "runs"),
    Row("shapes_3d", partial(meshes.reaction, 3), (Check(0.03),), 5, "runs"),
]
