"""Least-squares fits of the three scaling laws to rates, which rise as a system gets faster."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.optimize import least_squares
from scipy.special import stdtrit

from dasklimits.analysis import amdahl

Law = Literal["amdahl", "gustafson", "usl"]
CONFIDENCE = 0.95
_NEGLIGIBLE = 1e-6  # a term that changes no rate by this share is rounding, and counts as 0


def _universal(units: Any, alpha: float, beta: float) -> Any:
    return 1 / (1 / amdahl.speedup(alpha, units) + beta * (units - 1))


_SPEEDUPS: dict[Law, Callable[..., Any]] = {
    "amdahl": lambda units, alpha: amdahl.speedup(alpha, units),
    "gustafson": lambda units, alpha: amdahl.scaled_speedup(alpha, units),
    "usl": _universal,
}


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # None where no point is left over to judge the error by


@dataclass(frozen=True)
class Curve:
    law: Law
    gamma: Estimate  # the rate of one unit
    alpha: Estimate  # the serial fraction
    beta: Estimate | None = None  # the cost of each pair of units, in the universal law alone

    def rate(self, units: float) -> float:
        shape = [term.value for term in (self.alpha, self.beta) if term]
        return self.gamma.value * _SPEEDUPS[self.law](units, *shape)

    @property
    def ceiling(self) -> float:
        return amdahl.ceiling(self.alpha.value)

    @property
    def peak(self) -> float:
        """The units at which the rate is highest."""
        if not self.beta or self.beta.value == 0:
            return math.inf
        return max(1.0, math.sqrt((1 - self.alpha.value) / self.beta.value))


def fit_curve(law: Law, units: Sequence[float], rates: Sequence[float]) -> Curve:
    """Fit with alpha from 0 to 1 and beta from 0 up. It takes as many sizes as coefficients."""
    scale = max(rates)
    x, y = np.array(units, dtype=float), np.array(rates) / scale
    count = 3 if law == "usl" else 2
    upper = np.array([np.inf, 1, np.inf])[:count]

    def errors(terms: np.ndarray) -> np.ndarray:
        return terms[0] * _SPEEDUPS[law](x, *terms[1:]) - y

    with np.errstate(all="ignore"):
        found = least_squares(
            errors,
            np.clip(_first_guess(law, x, y, count), 0, upper),
            jac="cs",
            bounds=(0, upper),
            x_scale="jac",
            ftol=1e-14,
            xtol=1e-14,
            gtol=1e-14,
            max_nfev=300,
        )
        margins = _margins(found.jac, found.fun, found.fun + y)
    reach = np.array([np.inf, x.max(), x.max() ** 2])[:count]
    values = np.where(found.x * reach < _NEGLIGIBLE, 0.0, found.x)
    estimates = []
    for index, factor in enumerate((scale, 1.0, 1.0)[:count]):
        value, interval = float(values[index]), None
        if margins is not None:
            low, high = max(value - margins[index], 0), min(value + margins[index], upper[index])
            interval = (float(low * factor), float(high * factor))
        estimates.append(Estimate(value * factor, interval))
    return Curve(law, *estimates)


def _first_guess(law: Law, x: np.ndarray, y: np.ndarray, count: int) -> np.ndarray:
    """Each law is linear in its coefficients once it is rearranged, so exact data needs no more."""
    if law == "gustafson":
        gamma, slope = np.linalg.lstsq(np.column_stack([np.ones_like(x), x - 1]), y)[0]
        return np.array([gamma, 1 - slope / gamma] if gamma > 0 else [y.min(), 0])
    terms = np.column_stack([np.ones_like(x), x - 1, x * (x - 1)][:count]) * (y / x)[:, None]
    norms = np.linalg.norm(terms, axis=0)
    linear = np.linalg.lstsq(terms / norms, np.ones_like(x))[0] / norms
    if linear[0] <= 0:
        return np.array([(y / x).max(), 0, 0][:count])
    return np.array([1, *linear[1:]]) / linear[0]


def _margins(jacobian: np.ndarray, errors: np.ndarray, fitted: np.ndarray) -> np.ndarray | None:
    """Half-widths of the intervals: the wider of those for even noise and for noise in proportion.

    Timings mostly scatter in proportion to their size, which the textbook interval understates.
    """
    spare = len(errors) - jacobian.shape[1]
    norms = np.linalg.norm(jacobian, axis=0)
    if spare < 1 or not (norms > 0).all():
        return None
    influence = np.linalg.pinv(jacobian / norms) / norms[:, None]
    variances = []
    for noise in (np.ones_like(fitted), fitted):
        covariance = (influence * noise**2) @ influence.T
        leverage = np.einsum("ij,ji->i", jacobian, influence)
        explained = np.einsum("ij,jk,ik->i", jacobian, covariance, jacobian) / noise**2
        level = np.sum((errors / noise) ** 2) / np.sum(1 - 2 * leverage + explained)
        variances.append(level * np.diag(covariance))
    margins = stdtrit(spare, (1 + CONFIDENCE) / 2) * np.sqrt(np.maximum(*variances))
    return margins if np.isfinite(margins).all() else None
