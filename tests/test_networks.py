import numpy as np
import pytest
import torch
from helpers import grid_layout
from torch import nn

from lit_node.networks import ConvNetwork, SpectralNetwork
from lit_node.training.optimizer import Soap


def random_network(network, layout):
    torch.manual_seed(0)
    network.build(layout)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    network.double()
    return lambda state: network(state, None, None), torch.randn(2, *layout.shape).double()


def test_cnn_is_the_papers():
    network = ConvNetwork()
    forward, state = random_network(network, grid_layout(12, 10))
    hidden = state.movedim(-1, 1)
    for layer, inputs in zip(network.layers, (1, 32, 32, 32), strict=True):
        plain = nn.Conv2d(inputs, 32, 3, padding=1, padding_mode="circular").double()
        plain.load_state_dict(layer.state_dict())
        hidden = hidden + torch.relu(plain(hidden))
    head = nn.functional.conv2d(hidden, network.head.weight[..., None, None], network.head.bias)
    torch.testing.assert_close(forward(state), head.movedim(1, -1))


@pytest.mark.parametrize("symmetric", [True, False])
def test_spectral_commutes_with_a_quarter_turn_only_if_symmetric(symmetric):
    network = SpectralNetwork(symmetric=symmetric)
    forward, state = random_network(network, grid_layout(12, 12, channels=2))
    expected = forward(state).rot90(1, (1, 2))
    gap = (forward(state.rot90(1, (1, 2))) - expected).norm() / expected.norm()
    assert gap < 1e-5 if symmetric else gap > 0.1


@pytest.mark.parametrize("shape", [(15,), (9, 12)])
def test_spectral_commutes_with_shifts_and_sees_the_whole_domain(shape):
    forward, state = random_network(SpectralNetwork(), grid_layout(*shape, channels=3))
    torch.testing.assert_close(forward(state.roll(4, 1)), forward(state).roll(4, 1))
    (reach,) = torch.autograd.grad(forward(state.requires_grad_()).flatten()[0], state)
    assert (reach[0] != 0).all()


def test_a_bounded_axis_does_not_wrap():
    layout = grid_layout(64, periodic=False)
    forward, state = random_network(SpectralNetwork(), layout)
    (reach,) = torch.autograd.grad(forward(state.requires_grad_())[0, 0, 0], state)
    assert reach[0, -1].abs() < 0.01 * reach[0, 1].abs()


def test_spectral_starts_with_no_dynamics():
    network, layout = SpectralNetwork(symmetric=True), grid_layout(8, 8)
    network.build(layout)
    assert not network(torch.randn(1, *layout.shape), None, None).any()


@pytest.mark.parametrize("outputs", [1, 80])
def test_soap_beats_adam_on_ill_conditioned_least_squares(outputs):
    generator = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(20, 20, generator=generator))[0]
    matrix = turn * torch.logspace(0, -2.5, 20) @ turn.T
    solution = torch.randn(20, outputs, generator=generator)
    errors = []
    for kind in (Soap, torch.optim.Adam):
        weights = torch.zeros(20, outputs, requires_grad=True)
        optimizer = kind([weights], lr=0.05)
        for step in range(500):
            optimizer.param_groups[0]["lr"] = 0.025 * (1 + np.cos(np.pi * step / 500))
            optimizer.zero_grad()
            rows = torch.randn(16, 20, generator=generator) @ matrix
            (rows @ (weights - solution)).square().mean().backward()
            optimizer.step()
        errors.append(float((weights.detach() - solution).norm()))
    assert errors[0] < errors[1] / 3


def test_a_large_state_gives_the_same_rates_in_pieces():
    layout = grid_layout(211, 199, channels=2, periodic=False)
    forward, states = random_network(SpectralNetwork(), layout)
    whole = forward(states)
    with torch.no_grad():
        torch.testing.assert_close(forward(states), whole)
