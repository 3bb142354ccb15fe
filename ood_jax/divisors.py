"""Cutting a count into equal parts, for loops whose shapes must not change from turn to turn."""


def largest_divisor(count: int, most: int) -> int:
    """The largest divisor of `count` that is at most `most`, or 1.

    >>> [largest_divisor(12, most) for most in (0, 5, 100)]
    [1, 4, 12]
    """
    return max((size for size in range(2, min(most, count) + 1) if count % size == 0), default=1)
