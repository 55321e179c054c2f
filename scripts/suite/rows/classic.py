"""Chaotic, stiff and noisy textbook systems. Each target is the error of release 0.2.0."""

from functools import partial

from suite.generators import classic
from suite.row import Check, Row

# Each was in view when the defaults were designed, so it guards against a step back and no more.
guard = partial(Row, one_instance=True)

ROWS = [
    guard("gray_scott", classic.gray_scott, (Check(0.012),), 5),
    guard("ks_ring", partial(classic.kuramoto_sivashinsky, 0), (Check(0.0088),), 2),
    guard("ks_ring_noisy", partial(classic.kuramoto_sivashinsky, 0.02), (Check(0.58),), 3),
    guard("allen_cahn", classic.allen_cahn, (Check(0.00044),), 2),
    guard("lorenz", classic.lorenz, (Check(0.021),), 2, file="data.csv"),
    guard("van_der_pol", classic.van_der_pol, (Check(0.035),), 2, file="data.csv"),
    guard("noisy_pendulum", classic.noisy_pendulum, (Check(0.044),), 2, file="data.csv"),
]
