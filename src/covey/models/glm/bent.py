"""Coordinates without the walls, spikes and polynomial tails that shaped priors can make.

A bounded coefficient becomes its log or its logit, and one with a t prior its inverse sinh. This
only changes coordinates, so every move stays exact.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from covey.fixed_effects.stand_ins import loadings_of, margins_of
from covey.models.glm.posterior import Parts, Posterior
from covey.priors.coefficients import NormalPrior
from covey.sampling.moves.composite import Jumped
from covey.sampling.moves.line_jumps import WithLineJumps

Function = Callable[[np.ndarray], np.ndarray]
# On a bent axis, the widest that a posterior is first taken to be.
_WIDEST = 1.2
# On a ridge, a coefficient's sd is over this many times what it is given the others.
_MOST_INFLATION = 3.0


class _Bend(NamedTuple):
    """From the real line to a prior's standard form. `turn` is the slope of the log of `slope`."""

    forward: Function
    inverse: Function
    slope: Function
    turn: Function


_BENDS = {
    "t": _Bend(np.sinh, np.arcsinh, np.cosh, np.tanh),
    "positive": _Bend(np.exp, lambda x: np.log(np.maximum(x, 1e-300)), np.exp, np.ones_like),
    "uniform": _Bend(
        special.expit,
        lambda x: special.logit(np.clip(x, 1e-300, 1 - 1e-16)),
        lambda u: special.expit(u) * special.expit(-u),
        lambda u: -np.tanh(u / 2),
    ),
}


class Bends:
    """Between some coefficients, chosen among the prior's `shaped_columns`, and their axes."""

    def __init__(self, prior: NormalPrior, is_bent: np.ndarray) -> None:
        parts = [(own.distribution, unit) for own in prior.shaped for unit in own.units]
        parts = [parts[at] for at in np.flatnonzero(is_bent)]
        self._locations, self._scales = np.transpose([(d.location, d.scale * u) for d, u in parts])
        kinds = np.array([distribution.kind for distribution, _ in parts])
        self._bends = [(_BENDS[kind], kinds == kind) for kind in sorted(set(kinds))]

    def values(self, axes: np.ndarray) -> np.ndarray:
        return self._locations + self._scales * self._each("forward", axes)

    def axes_of(self, values: np.ndarray) -> np.ndarray:
        return self._each("inverse", (values - self._locations) / self._scales)

    def slopes(self, axes: np.ndarray) -> np.ndarray:
        return self._scales * self._each("slope", axes)

    def log_jacobian(self, axes: np.ndarray) -> np.ndarray:
        return np.log(self._each("slope", axes)).sum(axis=1)

    def pulled_back(self, axes: np.ndarray, in_values: np.ndarray) -> np.ndarray:
        """The slopes on the axes of a function of the values plus the log Jacobian."""
        return in_values * self.slopes(axes) + self._each("turn", axes)

    def _each(self, function: str, values: np.ndarray) -> np.ndarray:
        found = np.empty(values.shape)
        for bend, own in self._bends:
            found[..., own] = getattr(bend, function)(values[..., own])
        return found


def worth_bending(posterior: Posterior, is_awkward: np.ndarray) -> np.ndarray:
    """By `shaped_columns`. Walls must go, but a t is left if that would curve a narrow ridge."""
    prior = posterior.prior
    kinds = np.array([part.distribution.kind for part in prior.shaped for _ in part.columns])
    is_bent = is_awkward & np.isin(kinds, list(_BENDS))
    loadings = loadings_of(prior, posterior.laplace)[1][is_bent]
    inflation = np.linalg.norm(loadings, axis=1) * np.linalg.norm(np.linalg.pinv(loadings), axis=0)
    is_ridge = (inflation > _MOST_INFLATION) | (posterior.laplace.data_precision == 0).any()
    is_bent[is_bent] = ~is_ridge | (kinds[is_bent] != "t")
    return is_bent


class Bent(Posterior):
    """A point starts with a coordinate for each bent coefficient. The rest leave those alone."""

    def __init__(self, posterior: Posterior, is_bent: np.ndarray) -> None:
        """`is_bent` is by the prior's `shaped_columns`."""
        self.inner, self.laplace, prior = posterior.rigid(), posterior.laplace, posterior.prior
        self.likelihood, self.dimension = posterior.likelihood, posterior.dimension
        self.cost, self._count = posterior.cost + self.dimension**2, int(is_bent.sum())
        self._bends = Bends(prior, is_bent)
        # The bent coefficients are `_origin + inner points @ _loadings.T`.
        z = self.inner.straightened(np.eye(self.dimension + 1, self.dimension, -1))[0]
        means, loadings = (own[is_bent] for own in loadings_of(prior, self.laplace))
        self._origin, self._loadings = means + loadings @ z[0], loadings @ (z[1:] - z[0]).T
        sds = np.linalg.norm(self._loadings, axis=1)
        turn, factor = np.linalg.qr(self._loadings.T / sds, mode="complete")
        self._root, self._rest = factor[: self._count].T, turn[:, self._count :].T
        self._along = np.linalg.solve(self._root.T, turn[:, : self._count].T) / sds[:, None]
        nodes, masses = margins_of(prior, self.laplace).tilted(prior)
        middles = (nodes * masses).sum(axis=0)[is_bent]
        self._centre = self._bends.axes_of(middles)
        self._sds = np.minimum(sds / self._bends.slopes(self._centre), _WIDEST)

    @property
    def directions(self) -> np.ndarray:
        directions = np.eye(self.dimension)
        directions[: self._count, : self._count] = self._root
        return directions

    def parameters(self, points: np.ndarray) -> np.ndarray:
        return self.inner.parameters(self.unbent(points))

    def points_of(self, parameters: np.ndarray) -> np.ndarray:
        return self.bent(self.inner.points_of(parameters))

    def parts(self, points: np.ndarray) -> Parts:
        arguments, precisions, rest = self.inner.parts(self.unbent(points))
        return arguments, precisions, rest + self._bends.log_jacobian(self._axes(points))

    def with_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self.inner.with_gradient(self.unbent(points))
        axes = self._axes(points)
        on_axes = self._bends.pulled_back(axes, gradients @ self._along.T)
        gradients = np.hstack([on_axes * self._sds @ self._root, gradients @ self._rest.T])
        return values + self._bends.log_jacobian(axes), gradients

    def unbent(self, points: np.ndarray) -> np.ndarray:
        values = self._bends.values(self._axes(points))
        return (values - self._origin) @ self._along + points[:, self._count :] @ self._rest

    def bent(self, inner: np.ndarray) -> np.ndarray:
        axes = self._bends.axes_of(self._origin + inner @ self._loadings.T)
        own = (axes - self._centre) / self._sds
        return np.hstack([np.linalg.solve(self._root, own.T).T, inner @ self._rest.T])

    def _axes(self, points: np.ndarray) -> np.ndarray:
        return self._centre + points[:, : self._count] @ self._root.T * self._sds


@dataclass(frozen=True)
class WithUnbentJumps(WithLineJumps):
    """The lines are straight only in the inner posterior."""

    def straightened(self, target: Any, points: np.ndarray) -> np.ndarray:
        return target.inner.straightened(target.unbent(points))[0]

    def _jumped(
        self, target: Any, points: np.ndarray, rng: np.random.Generator, most_steps: int
    ) -> Jumped:
        jumped, passes = super()._jumped(
            target.inner, before := target.unbent(points), rng, most_steps
        )
        has_moved = (jumped != before).any(axis=1, keepdims=True)
        return np.where(has_moved, target.bent(jumped), points), passes
