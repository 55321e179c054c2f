"""The default network for grids."""

import math

import torch
from torch import Tensor, nn

from lit_node.data.geometry import Grid
from lit_node.data.layout import Layout
from lit_node.data.profile import Profile
from lit_node.networks.base import Network, Sample
from lit_node.numerics.integrate import VectorField
from lit_node.support.errors import UserError, require, require_at_least

# The features of this many points fit a CPU's cache, so a large state is worked in such pieces.
_CACHED_POINTS = 2**14
# With fewer pieces than this, splitting costs more than the cache saves.
_MIN_PIECES = 4
# The filters start as powers of |k| over this range, from strong smoothing to mild sharpening.
_INITIAL_POWERS = (-1.5, 0.5)
# Added to the channels' variances, so that whitening does not magnify a direction with none.
_WHITENING_RIDGE = 1e-3
# Waves beyond this share of the Nyquist wavenumber hold almost none of a resolved field's energy.
_SHORT_WAVES = 0.7
# The weights of L and of the stencil corrections are multiplied by these, which raises their
# learning rates. Both must be fitted closely, because large terms of a rate often nearly cancel.
_OPERATOR_GAIN, _STENCIL_GAIN = 4, 6
# Shares of the L1 penalty. Stencil corrections only mend discretisation error, so they are cheap.
# An L that makes short waves grow would blow a rollout up, so that is dear.
_STENCIL_PENALTY, _GROWTH_PENALTY = 0.1, 40


class SpectralNetwork(Network):
    """Learned Fourier filters, combined point by point.

    With z the channels, any known inputs, filtered copies of the channels and their gradients,

        du/dt = L u + w . z + z . Q z + MLP(u),

    where L is a learned differential operator of order four. Each filter starts as a power of
    |k|, so every point sees the whole domain. A bounded axis is mirrored at its ends.

    Args:
        filters: How many filtered fields. By default, two more than twice the channels.
        hidden: Width of the pointwise MLP; 0 leaves it out.
        symmetric: Commute with rotations (in 1-D, with reflection). Channels must be scalars.
        sparsity: Weight of the L1 penalty, which switches off terms that the data does not need.
    """

    input_mean: Tensor
    input_scale: Tensor
    power: Tensor
    whitening: Tensor
    exponents: Tensor
    stencils: Tensor
    derivatives: Tensor
    operators: Tensor
    short_waves: Tensor
    domain: Tensor

    def __init__(
        self,
        filters: int | None = None,
        hidden: int = 8,
        symmetric: bool = False,
        sparsity: float = 1e-3,
    ) -> None:
        super().__init__()
        require_at_least(1, filters=filters)
        require_at_least(0, hidden=hidden, sparsity=sparsity)
        self.filters, self.hidden = filters, hidden
        self.symmetric, self.sparsity = symmetric, sparsity

    def build(self, layout: Layout) -> None:
        grid, channels = layout.geometry, layout.channels
        if not (isinstance(grid, Grid) and grid.is_even):
            raise UserError(
                "SpectralNetwork needs a grid with evenly spaced points. "
                "Resample the data, or choose another --model.network."
            )
        require(
            not self.symmetric or grid.ndim < 3,
            "symmetric is for 1-D and 2-D grids. Set it to false.",
        )
        self.shape = grid.shape
        self.mirrored = [axis - grid.ndim for axis, p in enumerate(grid.periods) if p is None]
        self.axes = tuple(range(-grid.ndim, 0))
        self.masked = not grid.mask.all()
        self.register_buffer("domain", grid.mask.reshape(grid.shape).float(), persistent=False)
        self._tabulate_waves(grid)

        count = self.filters or 2 * channels + 2
        known = len(layout.input_names)
        self.register_buffer("input_mean", torch.zeros(known, dtype=torch.float64))
        self.register_buffer("input_scale", torch.ones(known, dtype=torch.float64))
        scalars = known + channels + count
        features = scalars + grid.ndim * count
        shapes = torch.zeros(count, len(self.exponents))
        shapes[:, 0] = torch.linspace(*_INITIAL_POWERS, count) + 0.1 * torch.randn(count)
        self.filter_shapes = nn.Parameter(shapes)
        self.mixing = nn.Parameter(
            torch.eye(channels).repeat(count, 1)[:count] + 0.1 * torch.randn(count, channels)
        )
        self.stencil_weights = nn.Parameter(torch.zeros(count, self.stencils.shape[1]))
        self.operator_weights = nn.Parameter(torch.zeros(channels, channels, len(self.operators)))
        self.bias = nn.Parameter(torch.zeros(channels, 1))
        if self.symmetric:
            self.linear = nn.Parameter(torch.zeros(channels, scalars))
            self.products = nn.Parameter(torch.zeros(channels, scalars * (scalars + 1) // 2))
            # Its symmetric part weighs dot products of gradients, the rest cross products.
            self.gradient_products = nn.Parameter(torch.zeros(channels, count, count))
        else:
            self.linear = nn.Parameter(torch.zeros(channels, features))
            self.products = nn.Parameter(torch.zeros(channels, features * (features + 1) // 2))
        width = self.hidden
        self.hidden_weight = nn.Parameter(
            torch.randn(2 * width, known + channels) * 0.5 / channels**0.5
        )
        self.hidden_bias = nn.Parameter(torch.randn(2 * width, 1) * 0.5)
        self.output_weight = nn.Parameter(torch.zeros(channels, width))
        self.register_buffer("whitening", torch.eye(channels))
        self.register_buffer("power", torch.ones(channels, self.exponents.shape[1]))

    def _tabulate_waves(self, grid: Grid) -> None:
        """The fixed functions of the wave vector that filters and stencils are sums of."""
        self.sizes = [
            n if period else 2 * n for n, period in zip(grid.shape, grid.periods, strict=True)
        ]
        lines = [torch.fft.fftfreq(n) for n in self.sizes[:-1]]
        lines.append(torch.fft.rfftfreq(self.sizes[-1]))
        self.spectrum_shape = tuple(len(line) for line in lines)
        # The wavenumber along each axis, as a share of the Nyquist wavenumber.
        phase = 2 * torch.stack(torch.meshgrid(*lines, indexing="ij")).flatten(1)
        steps = torch.tensor(grid.steps)
        wave = phase * (steps.abs().min() / steps)[:, None]
        length = wave.norm(dim=0)
        # The mean has k = 0 and no logarithm, so it is filtered as the longest wave is.
        log_length = length.clamp(min=float(length[length > 0].min())).log()
        position = 2 * (log_length - log_length.min()) / (log_length.max() - log_length.min()) - 1
        along = phase.square()
        across = along.sum(0) - along
        # A filter's logarithm is a power law, plus Chebyshev terms in log |k| and a roll-off.
        chebyshev = [torch.cos(order * position.clamp(-1, 1).acos()) for order in (2, 3)]
        second, fourth = wave.square(), wave.square() * along
        if self.symmetric:
            roll_off = [along.sum(0), along.square().sum(0)]
            operators = [second.sum(0), fourth.sum(0), second.sum(0).square()]
        else:
            roll_off = [*along, *along.square()]
            operators = [*second, *fourth, second.sum(0).square()]
        tables = {
            "exponents": torch.stack([log_length, *chebyshev, *roll_off]),
            "stencils": torch.stack([along, across, along**2, along * across], 1),
            # On the grid, the Nyquist wave has no odd derivative.
            "derivatives": wave * (phase.abs() < 1 - 1e-6),
            "operators": -torch.stack(operators),
            "short_waves": (phase.abs().amax(0) > _SHORT_WAVES).nonzero()[:, 0],
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def _spectrum(self, fields: Tensor) -> Tensor:
        for axis in self.mirrored:
            fields = torch.cat([fields, fields.flip(axis)], axis)
        return torch.fft.rfftn(fields, dim=self.axes).flatten(2)

    def calibrate(self, states: Tensor, profile: Profile) -> None:
        self.input_mean.copy_(profile.conditions_mean[:-1])
        self.input_scale.copy_(profile.conditions_scale[:-1])
        # ZCA whitening: when channels move together, the dynamics rest on their small differences.
        values = states.flatten(0, -2)
        variances, axes = torch.linalg.eigh(values.T @ values / len(values))
        self.whitening.copy_(axes * (variances + _WHITENING_RIDGE).rsqrt() @ axes.T)
        fields = (states @ self.whitening).movedim(-1, 1)
        power = self._spectrum(fields).abs().square().mean(0) * 2 / math.prod(self.sizes) ** 2
        self.power.copy_(power + 1e-14)

    def _symbols(self) -> Tensor:
        """What each input channel's spectrum is multiplied by: (field, channel, wave)."""
        filters = torch.exp(self.filter_shapes @ self.exponents)
        # Factors from 0 to 2 on the exact derivative, which can mimic a finite-difference stencil.
        # They are bounded because the data says little about the shortest waves.
        corrections = 2 * torch.sigmoid(_STENCIL_GAIN * self.stencil_weights @ self.stencils)
        stencils = self.derivatives[:, None] * corrections
        gradients = stencils * filters
        # Each filtered field has unit variance on the training data, whatever the filter's shape.
        power = self.mixing.square() @ self.power
        filters = filters * (filters.square() * power).sum(-1, keepdim=True).rsqrt()
        gradients = gradients * (gradients.square() * power).sum((0, 2))[:, None].rsqrt()
        operator = torch.einsum("cdw,ed->cew", self._operator(), self._colouring())
        mixing = self.mixing[:, :, None]
        even = torch.cat([operator, filters[:, None] * mixing])
        return torch.cat([even + 0j, (gradients[:, :, None] * mixing).flatten(0, 1) * 1j])

    def _colouring(self) -> Tensor:
        """The inverse of the whitening. `inv` would make a GPU wait for its error check."""
        return torch.linalg.inv_ex(self.whitening)[0]

    def _operator(self) -> Tensor:
        """The symbol of L, for channels that are not whitened: (channel, channel, wave)."""
        power = self._colouring().square().T @ self.power
        curvature = (self.operators[0].square() * power).sum(-1, keepdim=True).rsqrt()
        return _OPERATOR_GAIN * self.operator_weights @ self.operators * curvature

    def _quadratic_form(self) -> Tensor:
        channels, size = self.linear.shape
        rows, columns = torch.triu_indices(size, size, device=self.bias.device)
        products = self.products.new_zeros(channels, size, size)
        products[:, rows, columns] = self.products
        if not self.symmetric:
            return products
        turned = self.gradient_products.mT
        dot, cross = self.gradient_products + turned, self.gradient_products - turned
        if len(self.axes) == 2:
            dot = torch.cat([torch.cat([dot, cross], 2), torch.cat([-cross, dot], 2)], 1)
        return torch.stack([torch.block_diag(*pair) for pair in zip(products, dot, strict=True)])

    def bind(self) -> VectorField:
        symbols, form = self._symbols(), self._quadratic_form()
        channels, features, _ = form.shape
        linear = nn.functional.pad(self.linear, (0, features - self.linear.shape[1]))
        form, linear = form.flatten(0, 1), linear.reshape(-1, 1)
        crop = (..., *(slice(n) for n in self.shape))

        def filtered(spectrum: Tensor, symbols: Tensor) -> Tensor:
            mixed = symbols[:, 0] * spectrum[:, :1]
            for channel in range(1, channels):
                mixed = mixed + symbols[:, channel] * spectrum[:, channel, None]
            mixed = mixed.unflatten(2, self.spectrum_shape)
            return torch.fft.irfftn(mixed, self.sizes, self.axes)[crop].flatten(2)

        def combined(values: Tensor, copies: Tensor) -> Tensor:
            operated, others = copies.split([channels, features - values.shape[1]], 1)
            z, batch = torch.cat([values, others], 1), len(values)
            weighted = torch.baddbmm(linear, form.expand(batch, -1, -1), z)
            rate = (weighted.unflatten(1, (channels, features)) * z[:, None]).sum(2)
            rate = rate + operated + self.bias
            if not self.hidden:
                return rate
            weight = self.hidden_weight.expand(batch, -1, -1)
            gate, value = torch.baddbmm(self.hidden_bias, weight, values).chunk(2, 1)
            hidden = nn.functional.silu(gate) * value
            return torch.baddbmm(rate, self.output_weight.expand(batch, -1, -1), hidden)

        def field(state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
            fields = (state @ self.whitening if channels > 1 else state).movedim(-1, 1)
            spectrum = self._spectrum(fields * self.domain if self.masked else fields)
            values = fields.flatten(2)
            if inputs is not None:
                known = ((inputs - self.input_mean) / self.input_scale).to(values.dtype)
                values = torch.cat([values, known[..., None].expand(-1, -1, values.shape[2])], 1)
            pieces = len(values) * values.shape[2] // _CACHED_POINTS if state.is_cpu else 0
            if pieces < _MIN_PIECES or torch.is_grad_enabled():
                rate = combined(values, filtered(spectrum, symbols))
            else:
                groups = [values, *(filtered(spectrum, part) for part in symbols.chunk(pieces))]
                parts = zip(*(group.chunk(pieces, 2) for group in groups), strict=True)
                rate = torch.cat([combined(own, torch.cat(rest, 1)) for own, *rest in parts], 2)
            return rate.unflatten(2, self.shape).movedim(1, -1)

        return field

    def forward(self, state: Tensor, time: Tensor, inputs: Tensor | None) -> Tensor:
        return self.bind()(state, time, inputs)

    def side_loss(self, sample: Sample, generator: torch.Generator) -> Tensor:
        """A smoothed L1 penalty on the terms, and a penalty on any growth of short waves."""
        own = torch.eye(len(self.bias), dtype=torch.bool, device=self.bias.device)
        terms = [self.linear, self._quadratic_form(), self.output_weight, self.filter_shapes[:, 1:]]
        terms += [
            _STENCIL_PENALTY * self.stencil_weights,
            _OPERATOR_GAIN * self.operator_weights[~own],
        ]
        sizes = torch.cat([term.flatten() for term in terms])
        # The data holds almost none of the shortest waves, so nothing else stops L feeding them.
        growth = (self.operator_weights[own] @ self.operators[:, self.short_waves]).relu().amax(1)
        return self.sparsity * (
            (sizes.square() + 1e-6).sqrt().sum() + _GROWTH_PENALTY * growth.sum()
        )
