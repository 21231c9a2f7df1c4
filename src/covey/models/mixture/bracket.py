"""Bounds on a state's exact log density, narrowed only as far as a decision needs."""

from collections.abc import Callable

from covey.gp.certified import PivotedFactor
from covey.gp.cholesky import Factor
from covey.models.mixture.marginal import Marginal


class Bracket:
    """`marginal_at` takes a finer factor to its marginal. Without it, the factor is the model."""

    def __init__(
        self,
        factor: Factor,
        marginal: Marginal,
        sigma2: float,
        marginal_at: Callable[[Factor], Marginal] | None,
    ) -> None:
        self.sigma2, self._marginal_at = sigma2, marginal_at
        self._take(factor, marginal)

    def exceeds(self, other: "Bracket", margin: float) -> bool:
        """Whether this exact log density is above the other's by more than the margin."""
        while self.low - other.high <= margin < self.high - other.low:
            max(self, other, key=lambda own: own.high - own.low)._narrow()
        return self.low - other.high > margin

    def _take(self, factor: Factor, marginal: Marginal) -> None:
        self._factor, self.value, slack = factor, marginal.log_density(self.sigma2), (0.0, 0.0)
        if self._marginal_at and isinstance(factor, PivotedFactor):
            slack = factor.slack(marginal.coefficients(self.sigma2), self.sigma2)
        self.low, self.high = self.value - slack[0], self.value + slack[1]

    def _narrow(self) -> None:
        assert self._marginal_at and isinstance(self._factor, PivotedFactor)
        if finer := self._factor.finer():
            self._take(finer, self._marginal_at(finer))
        else:
            self.low = self.high = self.value
