"""Telling from the values whether an axis wraps: is the data seen to cross the seam?

This is a surrogate-data test. A local law is fitted by least squares inside the axis,

    u_i(t + 1) = linear(u_{i-2..i+2}(t), u_{i-2, i-1, i+1, i+2}(t + 1)) + quadratic(u_{i-2..i+2}),

and R(s, t) is its residual beside a cut, with the left side taken at time s and the right side at
time t. The bond across the cut says how much worse the law does once the sides are out of step:

    bond = mean over s, t of log[(R(s, t) - R(t, s))^2 / (R(s, s) - R(t, t))^2].

It is 0 for sides that are unrelated or still, whatever their scale, noise or roughness. An axis
wraps if the bond between its ends is significant, and about as strong as the bonds just inside.
"""

from collections.abc import Callable

import numpy as np

_SIDE = 3  # points on each side of a cut: the law reaches two beyond the point that it predicts
_LINES, _CHANNELS, _PARTNERS, _FITTED = 24, 8, 8, 4000  # bounds on the work
_SIGNIFICANT = 4  # standard errors; snapshots share their partners, so this is about 3 sigma
_AS_STRONG = 0.5  # walls and open ends leave a third of the inner bond at most, even under noise
_WEAKEST = 0.2  # the bond of two sides with a correlation of about 0.1
_PERFECT = 1e-5  # a bond counts no further than this ratio, below which round-off decides
_MIRRORED = 0.1  # the share of their variance by which mirror images may differ
_FEWEST_PAIRS = 3

Law = Callable[[np.ndarray], np.ndarray]


def wraps(pairs: np.ndarray) -> bool:
    """Whether an axis wraps, from pairs of successive snapshots (axis, pair, 2, ..., channel)."""
    lines = _standardised(pairs)
    size = len(lines)
    if size < 2 * _SIDE or lines.shape[1] < _FEWEST_PAIRS or not lines.size:
        return False
    if _steps_at_seam(lines) or mirrored(pairs):
        return False
    # Ends that are nearly mirror images are bound without any crossing, so they must join exactly.
    if _nearly_mirrored(lines) and _rough_at_seam(lines):
        return False
    bonds = np.array([_bonds(each) for each in np.moveaxis(lines, -1, 0)])
    seam, *inside, third, half = _mean(bonds, 0)
    # A signal that the whole axis shares, such as a season, binds any two places alike.
    chance = max(0.0, min(np.nan_to_num([_mean(third), _mean(half)])))
    seam = seam[np.isfinite(seam)] - chance
    inner = _mean(np.array(inside), 1) - chance
    inner = inner[np.isfinite(inner)]
    return bool(
        len(seam) >= _FEWEST_PAIRS
        and len(inner)
        and seam.mean() > _SIGNIFICANT * seam.std(ddof=1) / len(seam) ** 0.5
        and seam.mean() > max(_WEAKEST, _AS_STRONG * np.median(inner))
    )


def repeats_end(pairs: np.ndarray) -> bool:
    """Whether the last point of the axis is the first one again, and not just a still wall."""
    first, second, last = pairs[0], pairs[1], pairs[-1]
    round_off = 1e-6 * np.abs(np.nan_to_num(first)).reshape(-1, first.shape[-1]).max(0)
    return bool(
        not (np.abs(first - last) > round_off).any()
        and (np.abs(first - second) > round_off).any()
        and (np.abs(first - _mean(first, (0, 1))) > round_off).any()
    )


def mirrored(pairs: np.ndarray) -> bool:
    """Whether the two ends are mirror images, as those of a symmetric flow between walls are."""
    lines = _standardised(pairs)
    # Noise of variance v gives fourth differences 70 v, and two mirror images a mismatch of 2 v.
    noise = _mean(np.square(np.diff(lines, 4, axis=0)), (0, 1, 2, 3)) / 70
    mismatch = _mirror_mismatch(lines)
    # Symmetry about a grid point, not about the seam, is what a periodic grid gives.
    shifted = np.minimum(_mirror_mismatch(lines[1:]), _mirror_mismatch(lines[:-1]))
    allowed = np.minimum(4 * np.nan_to_num(noise) + _PERFECT**2, (1 + _MIRRORED) * shifted)
    return _nearly_mirrored(lines) and not (mismatch > allowed).any()


def _nearly_mirrored(lines: np.ndarray) -> bool:
    variance = _mean(np.square(_outer(lines)), (0, 1, 2, 3))
    return not (_mirror_mismatch(lines) > _MIRRORED * variance).any()


def _mirror_mismatch(lines: np.ndarray) -> np.ndarray:
    """Per channel, between one end and the other's even or odd reflection."""
    start, end = _outer(lines), _outer(lines[::-1])
    return np.minimum(*(_mean(np.square(start + sign * end), (0, 1, 2, 3)) for sign in (-1, 1)))


def _outer(lines: np.ndarray) -> np.ndarray:
    """The fluctuations in the first quarter of the axis."""
    part = lines[: max(1, len(lines) // 4)]
    return part - _mean(part, (1, 2))[:, None, None]


def _mean(values: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    """Over the values that are not missing; NaN, with no warning, if all are."""
    count = np.isfinite(values).sum(axis)
    return np.nansum(values, axis) / np.where(count, count, np.nan)


def _standardised(pairs: np.ndarray) -> np.ndarray:
    """(axis, pair, 2, line, channel) of a few lines along the axis, and of channels that move."""
    lines = pairs.reshape(*pairs.shape[:3], -1, pairs.shape[-1])
    at_both_ends = np.isfinite(lines[[0, -1]]).any((1, 2, 4)).all(0)
    lines = lines[:, :, :, _spread(np.flatnonzero(at_both_ends), _LINES)].astype(np.float64)
    moving = _mean(np.abs(np.diff(lines, axis=2)), (0, 1, 2, 3)) > 0
    lines = lines[..., _spread(np.flatnonzero(moving), _CHANNELS)]
    lines = lines - _mean(lines, (0, 1, 2, 3))
    return lines / _mean(np.abs(lines), (0, 1, 2, 3))


def _spread(indices: np.ndarray, most: int) -> np.ndarray:
    return indices[:: max(1, -(-len(indices) // most))]


def _steps_at_seam(lines: np.ndarray) -> bool:
    """Whether the mean profile jumps between the ends, which bonds in time cannot see."""
    profile = _mean(lines, (1, 2))
    steps = np.nan_to_num(_mean(np.abs(profile - np.roll(profile, 1, 0)), 1))
    # A jump that is small beside the fluctuations is sampling error.
    return bool((steps[0] > 2 * steps[1:].max(0) + 0.01).any())


def _rough_at_seam(lines: np.ndarray) -> bool:
    """Whether third differences across the ends are over twice any of those just inside."""
    around = np.concatenate([lines[-2 * _SIDE :], lines[: 2 * _SIDE]])
    sizes = _mean(np.abs(np.diff(around, 3, axis=0)), (1, 2, 3, 4))
    across = np.s_[_SIDE:-_SIDE]
    return bool(sizes[across].max() > 2 * np.delete(sizes, across).max())


def _terms(windows: np.ndarray) -> np.ndarray:
    """The law's terms, and last its target, for windows (5, 2, ...)."""
    middle = windows.mean(1)
    first, second = np.triu_indices(len(middle))
    parts = [np.ones_like(middle[:1]), middle[first] * middle[second], windows[:, 0]]
    return np.concatenate([*parts, windows[[0, 1, 3, 4, 2], 1]])


def _local_law(lines: np.ndarray) -> Law:
    """The residuals at the two points beside the cut of a strip (6, 2, ...)."""
    random = np.random.default_rng(0)
    size, _, count, width = lines.shape
    start, pair, line = (random.integers(n, size=_FITTED) for n in (size - 4, count, width))
    terms = _terms(lines[start + np.arange(5)[:, None], :, pair, line].swapaxes(1, 2))
    terms = terms[:, np.isfinite(terms).all(0)]
    if terms.shape[1] < _FITTED / 5:
        # Too many values are missing for whole windows, so neighbours are compared directly.
        return lambda strip: strip[_SIDE] - strip[_SIDE - 1]
    weights = np.r_[np.linalg.lstsq(terms[:-1].T, terms[-1], rcond=1e-6)[0], -1]
    return lambda strip: np.stack(
        [np.tensordot(weights, _terms(window), 1) for window in (strip[:-1], strip[1:])]
    )


def _bonds(lines: np.ndarray) -> np.ndarray:
    """Per pair: at the seam, at cuts just inside, and between the end and two far places."""
    lines = lines.swapaxes(1, 2)
    size, count, law = len(lines), lines.shape[2], _local_law(lines)
    shifts = np.unique(np.linspace(1, count - 1, _PARTNERS + 2)[1:-1].round().astype(int))
    partners = (np.arange(count) + shifts[:, None]) % count

    def bond(stop: int, start: int) -> np.ndarray:
        left, right = lines[stop - _SIDE : stop], lines[start : start + _SIDE]
        own = np.broadcast_to(np.arange(count), partners.shape)

        def residual(s: np.ndarray, t: np.ndarray) -> np.ndarray:
            return law(np.concatenate([left[:, :, s], right[:, :, t]]))

        true = law(np.concatenate([left, right]))
        in_step = true[:, own] - true[:, partners]
        swapped = residual(own, partners) - residual(partners, own)
        in_step, swapped = (_mean(np.square(each), 0) for each in (in_step, swapped))
        floor = _PERFECT * (in_step + swapped) + 1e-20
        return _mean(np.log((swapped + floor) / (in_step + floor)), (0, 2))

    near = [cut for cut in range(_SIDE, 2 * _SIDE) if cut <= size - _SIDE]
    inside = [bond(cut, cut) for cut in (*near, *(size - cut for cut in near))]
    return np.array([bond(size, 0), *inside, bond(size, size // 3), bond(size, size // 2)])
