"""The statistics of a report. Their unit is the task, since the tries of one task are not independent."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

ALPHA = 0.05
NO_SPREAD = 1e-12
"""Means of equal scores can differ by a rounding error."""
Bounds = tuple[float, float]


class Estimate(NamedTuple):
    """A mean, its 95% interval, and the two-sided p-value of a true mean of zero."""

    mean: float
    interval: Bounds | None
    p_value: float | None


def estimate(values: Sequence[float], bounds: Bounds | None = None) -> Estimate:
    """Estimates a mean from one value for each task, with Student's t, inside the `bounds` that every value has.

    If all the values are equal, t would claim certainty. The interval then allows for the largest share of other tasks
    that a sample of this size may have missed (Clopper and Pearson's bound), and the test is the sign test.
    """
    mean, size = fmean(values), len(values)
    if size < 2:
        return Estimate(mean, None, None)
    low, high = bounds or (-math.inf, math.inf)
    error = stdev(values) / math.sqrt(size)
    if error < NO_SPREAD:
        missed = 1 - (ALPHA / 2) ** (1 / size)
        interval = bounds and (mean - missed * (mean - low), mean + missed * (high - mean))
        return Estimate(mean, interval, 1.0 if abs(mean) < NO_SPREAD else sign_test(size))
    margin = t_critical(size - 1) * error
    return Estimate(mean, (max(mean - margin, low), min(mean + margin, high)), t_tails(mean / error, size - 1))


def sign_test(size: int) -> float:
    """Returns the chance that so many differences all have one sign, if either is as likely."""
    return min(2 * 0.5**size, 1.0)


def pass_at_k(tries: int, passes: int, k: int) -> float:
    """Returns the chance that at least one of `k` tries passes, without bias."""
    return 1 - pass_all_k(tries, tries - passes, k)


def pass_all_k(tries: int, passes: int, k: int) -> float:
    """Returns the chance that all of `k` tries pass, without bias. It is written pass^k."""
    return math.comb(passes, k) / math.comb(tries, k)


def t_critical(freedom: int) -> float:
    """Returns the t beyond which both tails together hold `ALPHA`."""
    low, high = 1.0, 16.0
    while high - low > 1e-11:
        middle = (low + high) / 2
        if t_tails(middle, freedom) > ALPHA:
            low = middle
        else:
            high = middle
    return high


def t_tails(t: float, freedom: int) -> float:
    """Returns the chance that Student's t is further than `t` from zero."""
    return _incomplete_beta(freedom / 2, 0.5, freedom / (freedom + t * t))


def _incomplete_beta(a: float, b: float, x: float) -> float:
    """Returns the regularized incomplete beta function, from its continued fraction, which is summed from the end."""
    if x <= 0:
        return 0.0
    if x > (a + 1) / (a + b + 2):  # it converges quickly only below that
        return 1 - _incomplete_beta(b, a, 1 - x)
    fraction = 1.0
    for m in range(30 + int(math.sqrt(a + b)), 0, -1):
        fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction
        fraction = 1 - (a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1)) / fraction
    front = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log1p(-x)
    return math.exp(front) / (a * fraction)
