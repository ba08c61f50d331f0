"""How many times longer a text takes when it is ten times as long."""

from collections.abc import Callable
from statistics import mean, median

_ROUNDS = 5


def growth(seconds_for: Callable[[int], float], size: int) -> tuple[float, float, float]:
    """The seconds for `size` and for ten times that, and their ratio: each the median of five.

    A shared machine changes speed from moment to moment, so the short text is timed just before
    and after the long one.
    """

    def one_round() -> tuple[float, float]:
        before, large, after = map(seconds_for, (size, 10 * size, size))
        return mean([before, after]), large

    rounds = [one_round() for _ in range(_ROUNDS)]
    small, large = map(median, zip(*rounds, strict=True))
    return small, large, median(long / short for short, long in rounds)
