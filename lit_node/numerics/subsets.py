"""Which terms of a linear model the data supports."""

import numpy as np


def best_subset(
    curvature: np.ndarray,
    target: np.ndarray,
    precision: np.ndarray,
    prices: np.ndarray,
    first: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The terms of most evidence, and their weights, by stepwise regression with exchanges.

    The likelihood is exp(target' w - w' curvature w / 2). A chosen weight has a normal prior of
    `precision`, and costs its `prices` in nats. The search starts from no terms, from all, and
    from the mask `first`.
    """
    scale = (curvature.diagonal() + precision) ** -0.5
    matrix = np.block([[curvature + np.diag(precision), target[:, None]], [target, 0]])
    matrix *= np.outer(np.r_[scale, 1], np.r_[scale, 1])
    bonus = np.log(precision * scale**2) / 2 - prices
    results = [
        _climb(matrix, bonus, start) for start in (np.zeros_like(first), first, np.ones_like(first))
    ]
    _, chosen, weights = max(results, key=lambda result: result[0])
    return chosen, weights * scale


def _climb(
    matrix: np.ndarray, bonus: np.ndarray, start: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    swept, chosen, score = matrix.copy(), np.zeros_like(start), 0.0

    def toggle(term: int) -> float:
        """The sweep operator (Goodnight, 1979) moves a term into the regression, or out."""
        pivot, column, sign = swept[term, term], swept[term].copy(), -1 if chosen[term] else 1
        swept[:] -= np.outer(column, column / pivot)
        swept[term] = swept[:, term] = sign * column / pivot
        swept[term, term], chosen[term] = -1 / pivot, not chosen[term]
        return (column[-1] ** 2 / pivot - np.log(abs(pivot))) / 2 + sign * bonus[term]

    def gains(pivots: np.ndarray, pulls: np.ndarray, signs: np.ndarray | int) -> np.ndarray:
        # A term that the others already hold, to round-off, cannot be added.
        sound = signs * pivots > 1e-14
        pivots = np.where(sound, pivots, 1)
        gain = (pulls**2 / pivots - np.log(abs(pivots))) / 2 + signs * bonus
        return np.where(sound, gain, -np.inf)

    for term in np.flatnonzero(start).tolist():
        if swept[term, term] > 1e-14:
            score += toggle(term)
    for _ in range(4 * len(start)):
        pivots, pulls, inside = swept.diagonal()[:-1], swept[-1, :-1], np.flatnonzero(chosen)
        single = gains(pivots, pulls, np.where(chosen, -1, 1))
        moves, gain = [int(single.argmax())], single.max()
        if gain < 1e-3 and len(inside):
            shares = swept[inside, :-1] / pivots[inside, None]
            after = pivots - shares * swept[inside, :-1], pulls - shares * pulls[inside, None]
            double = np.where(chosen, -np.inf, gains(*after, 1) + single[inside, None])
            out, into = np.unravel_index(double.argmax(), double.shape)
            moves, gain = [inside[out], int(into)], double.max()
        if not gain >= 1e-3:
            break
        score += sum(toggle(term) for term in moves)
    return score, chosen, np.where(chosen, swept[-1, :-1], 0)
