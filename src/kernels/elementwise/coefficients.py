"""Fits the polynomials of curves.h, and prints each with its worst relative error.

Needs numpy. The fit is Lawson's: least squares, reweighted until the error is level.
"""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def level_fit(basis: Array, target: Array) -> Array:
    weights = np.ones(len(target))
    for _ in range(400):
        root = np.sqrt(weights)
        fit = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        weights *= np.abs(basis @ fit - target) + 1e-30
        weights /= weights.sum()
    return np.asarray(fit, dtype=np.float64)


def report(name: str, x: Array, target: Array, size: Array, terms: int) -> None:
    """Fits target = x * (c0 + c1 x + ...), with the error taken relative to size."""
    basis = np.stack([x ** (i + 1) / size for i in range(terms)], axis=1)
    rest = target / size
    rounded = []
    # Each coefficient is rounded to f32 in turn, and the later ones make up for it.
    for i in range(terms):
        rounded.append(float(np.float32(level_fit(basis[:, i:], rest)[0])))
        rest = rest - rounded[-1] * basis[:, i]
    print(f"{name}, error {np.abs(rest).max():.2g}:")
    print("   ", ", ".join(f"{c:.9g}F" for c in rounded))


def main() -> None:
    r = np.linspace(-0.3466, 0.3466, 2000)
    report("exp(r) - 1", r, np.expm1(r), np.exp(r), 5)

    a = np.linspace(0, 1, 2000) ** 2 * 13.6
    ratio = np.array([math.erfc(v / math.sqrt(2)) / 2 * math.exp(v * v / 2) for v in a])
    report("Phi(-a) exp(a^2 / 2) in u = 1 / (1 + a / 4)", 1 / (1 + a / 4), ratio, ratio, 10)


if __name__ == "__main__":
    main()
