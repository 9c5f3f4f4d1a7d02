"""How a tensor differs from another of its shape, as a value."""

from typing import NamedTuple


class Tolerance(NamedTuple):
    """An element is within it when abs(x - p) <= atol + rtol * abs(p)."""

    rtol: float
    atol: float


class Change(NamedTuple):
    """The difference of x from its previous value p, with every element first converted to float64 or complex128.

    The fields from `abs_mean_diff` on cover only the pairs in which both elements are finite, and are None when
    there are no such pairs.
    """

    elements: int
    finite_pairs: int
    nan_count: int
    """In x."""
    inf_count: int
    """In x, of either sign."""
    previous_non_finite_count: int
    changed_count: int
    """Pairs that are not equal. Here NaN equals NaN, and -0.0 equals 0.0."""
    abs_mean_diff: float | None
    """mean(abs(x - p))"""
    previous_abs_mean: float | None
    max_abs_diff: float | None
    max_rel_diff: float | None
    """max(abs(x - p) / abs(p)) where p is not zero. None if it is zero everywhere."""
    rms: float | None
    previous_rms: float | None
    cosine: float | None
    """None if either tensor is all zeros."""
    outside_counts: tuple[int, ...]
    """For each tolerance, in the order given, the finite pairs that are not within it."""
