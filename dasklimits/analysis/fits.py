"""Which scaling law a set of timings supports, and what to say where none does."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dasklimits.analysis import amdahl
from dasklimits.analysis.curves import Curve, Law, fit_curve
from dasklimits.analysis.measured import Measure, Point, Sample, karp_flatt_trend, points, rate
from dasklimits.errors import LimitsError
from dasklimits.units import percent, times

NAMES: dict[Law, str] = {
    "amdahl": "Amdahl's law",
    "gustafson": "Gustafson's law",
    "usl": "the Universal Scalability Law",
}
POOR_FIT = 0.2  # the root mean square of relative residuals past which a law is not supported
SUPERLINEAR = 1.1  # the largest pool's efficiency past which nothing is fitted
WIDE_SPREAD = 1.5  # the largest run of one size over the smallest


@dataclass(frozen=True)
class Fit:
    curve: Curve
    residuals: Sequence[float]  # measured over fitted, less 1, for each point

    @property
    def error(self) -> float:
        return math.sqrt(sum(r * r for r in self.residuals) / len(self.residuals))


@dataclass(frozen=True)
class Scaling:
    noun: str  # what the sizes count, in the plural
    measure: Measure
    points: Sequence[Point]
    fits: Mapping[Law, Fit]  # without the laws that cannot describe the data
    supported: Law | None
    answer: str
    statements: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            **{law: _fields(self.fits[law]) if law in self.fits else None for law in NAMES},
            "karp_flatt": [
                {"units": point.units, "serial_fraction": point.karp_flatt}
                for point in self.points[1:]
            ],
            "measure": self.measure,
            "points": [dict(vars(point)) for point in self.points],
            "supported": self.supported,
            "statements": [self.answer, *self.statements],
        }


def fit_scaling(
    samples: Sequence[Sample], measure: Measure = "seconds", noun: str = "workers"
) -> Scaling:
    """Fit every law that can describe ``samples``. A size may repeat; seconds are of one job."""
    if measure == "speedup":
        samples = _with_baseline(samples)
    if len({units for units, _ in samples}) < 2:
        raise LimitsError(
            f"Too few points: a scaling law needs timings at two or more numbers of {noun}. "
            "Measure another size; four or more can tell the laws apart."
        )
    measured = points(samples, measure)
    laws, statements = _laws_in_range(measured, noun)
    sizes, rates = [units for units, _ in samples], [rate(value, measure) for _, value in samples]
    fits = {}
    for law in laws:
        curve = fit_curve(law, sizes, rates)
        if curve.gamma.value > 0:
            fitted = [rate(curve.rate(point.units), measure) for point in measured]
            fits[law] = Fit(curve, [p.value / f - 1 for p, f in zip(measured, fitted, strict=True)])
    supported = _supported(fits, measured, measure)
    answer = _answer(fits, supported, measured, noun)
    statements += _cautions(fits, supported, measured, noun)
    return Scaling(noun, measure, measured, fits, supported, answer, statements)


def _with_baseline(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Speedups are against one unit, unless the table shows another size at a speedup of 1."""
    if any(units == 1 for units, _ in samples) or not samples or min(samples)[1] == 1:
        return samples
    return [(1, 1.0), *samples]


def _laws_in_range(measured: Sequence[Point], noun: str) -> tuple[list[Law], list[str]]:
    if measured[-1].efficiency > SUPERLINEAR:
        return [], [
            "This mostly means that the small pools ran short of memory or cache. "
            "Fit again from the first size at which the data fits."
        ]
    laws: list[Law] = list(NAMES)
    statements = []
    if above := [point for point in measured if point.superlinear]:
        statements.append(
            f"The speedup on {above[0].units:,g} {noun} is superlinear, which no law here allows. "
            "Unless that is noise, the fits understate the serial fraction."
        )
    if all(point.slower for point in measured[1:]):
        laws = ["usl"]
        statements.append(
            "Every larger pool is slower than the smallest, which is outside the range of "
            "Amdahl's and Gustafson's laws."
        )
    if len(measured) < 3:
        laws.remove("usl")
        statements.append(
            "Too few points for the Universal Scalability Law: it needs three sizes, "
            "and a fourth to check it."
        )
    return laws, statements


def _supported(fits: Mapping[Law, Fit], measured: Sequence[Point], measure: Measure) -> Law | None:
    """Amdahl's law, unless another is clearly better. Two sizes fit any law, so support none."""
    if len(measured) < 3 or not fits:
        return None
    best: Law = "amdahl" if "amdahl" in fits else "usl"
    if "usl" in fits and _overhead_shows(fits["usl"], fits[best], measured[-1].units):
        best = "usl"
    grown = fits.get("gustafson") if measure != "seconds" else None
    if grown and fits[best].error > max(2 * grown.error, 0.001):
        best = "gustafson"
    return best if fits[best].error <= POOR_FIT else None


def _overhead_shows(usl: Fit, plain: Fit, largest: float) -> bool:
    curve = usl.curve
    assert curve.beta
    without = curve.gamma.value * amdahl.speedup(curve.alpha.value, largest)
    if curve.rate(largest) > 0.99 * without:
        return False
    if curve.beta.interval and curve.beta.interval[0] > 0:
        return True
    return plain.error > max(2 * usl.error, 0.05)


def _answer(
    fits: Mapping[Law, Fit], supported: Law | None, measured: Sequence[Point], noun: str
) -> str:
    first, last = measured[0], measured[-1]
    if last.efficiency > SUPERLINEAR:
        return (
            f"The data is superlinear: {last.units / first.units:,.3g} times the {noun} ran "
            f"{last.speedup:,.3g} times as fast. No law here allows that, so none is fitted."
        )
    if len(measured) == 2 and "amdahl" in fits:
        return (
            "Two sizes cannot tell the laws apart. If Amdahl's law holds, "
            f"{_finding(fits['amdahl'].curve, last, noun)}."
        )
    if supported:
        finding = _finding(fits[supported].curve, last, noun)
        return f"The data supports {NAMES[supported]}: {finding}."
    return "No law describes these timings. Go by the measured points, not by the coefficients."


def _finding(curve: Curve, last: Point, noun: str) -> str:
    share = f"{curve.alpha.value:.2%} of the work is serial"
    if curve.law == "gustafson":
        return f"{share}, in a job that grows with the pool"
    if math.isfinite(curve.peak):
        beyond = ", beyond the sizes measured," if curve.peak > last.units else ""
        return f"speed peaks at {curve.peak:,.1f} {noun}{beyond} and then falls"
    if curve.alpha.value == 0:
        return f"no serial work shows up to {last.units:,g} {noun}, and so no ceiling"
    return f"{share}, so the speedup cannot pass {times(curve.ceiling)}"


def _cautions(
    fits: Mapping[Law, Fit], supported: Law | None, measured: Sequence[Point], noun: str
) -> list[str]:
    said = [trend] if fits and (trend := karp_flatt_trend(measured)) else []
    if "amdahl" in fits and supported != "amdahl" and len(measured) > 2:
        said.append(
            f"Amdahl's law misses the points by {percent(fits['amdahl'].error)} on average, "
            "so do not plan by its ceiling."
        )
    if "amdahl" in fits and fits["amdahl"].curve.ceiling * 1.1 < max(p.speedup for p in measured):
        said.append(
            "Amdahl's ceiling is below a measured speedup because it counts from the law's own "
            "speed for one unit, not from the one that was measured."
        )
    if supported == "amdahl":
        alpha = fits["amdahl"].curve.alpha
        if alpha.value > 0 and alpha.interval and alpha.interval[0] == 0:
            said.append(
                "The serial fraction cannot be told from 0, so the ceiling may be far higher. "
                "Add repeats or a larger pool."
            )
    if supported == "usl" and len(measured) == 3:
        said.append("Its three coefficients can match any three sizes. Measure a fourth to check.")
    if wide := [point for point in measured if point.high > WIDE_SPREAD * point.low]:
        said.append(
            f"The runs on {wide[0].units:,g} {noun} range from {wide[0].low:,.4g} to "
            f"{wide[0].high:,.4g}. Check that they are repeats of one job."
        )
    return said


def _fields(fit: Fit) -> dict[str, Any]:
    curve = fit.curve
    if curve.beta:
        terms = {"alpha": curve.alpha, "beta": curve.beta, "gamma": curve.gamma}
        derived = {"peak": curve.peak}
    else:
        terms = {"serial_fraction": curve.alpha, "gamma": curve.gamma}
        derived = {"ceiling": curve.ceiling} if curve.law == "amdahl" else {}
    return {
        **{name: term.value for name, term in terms.items()},
        **derived,
        "intervals": {name: term.interval for name, term in terms.items()},
        "residuals": list(fit.residuals),
        "rms_error": fit.error,
    }
