"""Finding wild readings, such as the -999 that a logger writes for a fault."""

import numpy as np

# A Hampel filter compares a reading with the median of this many from the same sensor.
_WINDOW = 5
# In deviations. A suspect lies this far from its sensor's running median, or this far from the
# median of its whole variable, which also finds a fault that lasts for several readings.
_FROM_NEIGHBOURS, _FROM_ALL = 8, 100
# A sharp front is also far from its neighbours, but its values occur in other readings too. So a
# suspect is wild only if it lies this many times further out than every sound reading.
_BEYOND_THE_REST = 2
# The standard deviation of a Gaussian, over its median absolute deviation.
MAD_TO_DEVIATION = 1.4826


def wild_readings(
    times: np.ndarray, sensors: np.ndarray, values: np.ndarray, scale: float
) -> np.ndarray:
    """Which readings of one variable are gross errors, by a Hampel filter and a range check.

    Distances are in the larger of `scale`, the variable's deviation in the training data, and the
    readings' own robust deviation.
    """
    offsets = values - np.median(values)
    deviation = max(scale, MAD_TO_DEVIATION * float(np.median(np.abs(offsets))))
    if np.ptp(offsets) <= _FROM_NEIGHBOURS * deviation:
        return np.zeros(len(values), bool)
    import pandas as pd

    order = np.lexsort((times, sensors))
    series = pd.Series(offsets[order]).groupby(sensors[order])
    # A sensor with under three readings has no median of its own, and takes the variable's.
    running = series.rolling(_WINDOW, min_periods=3, center=True).median().fillna(0).to_numpy()
    local = np.empty_like(offsets)
    local[order] = offsets[order] - running
    sizes = np.abs(offsets)
    suspect = (np.abs(local) > _FROM_NEIGHBOURS * deviation) | (sizes > _FROM_ALL * deviation)
    return suspect & (sizes > _BEYOND_THE_REST * sizes[~suspect].max(initial=0))
