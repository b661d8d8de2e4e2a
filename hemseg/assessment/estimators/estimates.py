"""A figure with its uncertainty."""

from dataclasses import asdict, dataclass
from math import sqrt
from typing import Any

Z = 1.96


@dataclass(frozen=True)
class Estimate:
    """A figure, its standard error and its 95% interval. An undefined figure is None, and has a `reason`."""

    estimate: float | None
    se: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    @classmethod
    def undefined(cls, reason: str) -> "Estimate":
        return cls(None, reason=reason)

    def __float__(self) -> float:
        return float("nan") if self.estimate is None else self.estimate

    def scaled(self, factor: float, shift: float = 0) -> "Estimate":
        """The figure times a positive `factor`, plus `shift`."""
        value, low, high = (x if x is None else x * factor + shift for x in (self.estimate, self.low, self.high))
        return Estimate(value, self.se and self.se * factor, low, high, self.reason)

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None or key != "reason"}


def wilson(share: float, n: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share of `n` independent trials. Its width is never zero."""
    pull = Z * Z / n
    centre = (share + pull / 2) / (1 + pull)
    reach = sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
    return max(0.0, min(share, centre - reach)), min(1.0, max(share, centre + reach))
