"""`kmr`'s steps for held coefficients. The sites propose, and the true likelihood decides."""

from collections.abc import Sequence

import numpy as np

from covey.gp.held import STEPS_PER_VALUE
from covey.models.kmr.conditional import Conditional
from covey.sampling.target import log_uniform


class Redraw:
    """A proposal for the `chosen` held values, given the rest: from their priors or the sites."""

    def __init__(self, conditional: Conditional, values: np.ndarray, chosen: np.ndarray) -> None:
        self._held, self._chosen, self._values = conditional.model.held, chosen, values
        precision, linear = conditional.held_likelihood()
        linear = (linear - np.einsum("kij,kj->ki", precision, values * ~chosen))[:, chosen]
        precision = precision[:, chosen][:, :, chosen]
        # The likelihood may be flat in some direction, or by rounding a little worse.
        floor = 1e-10 / conditional.model.spreads**2
        own = np.einsum("kii->ki", precision)
        own += floor[chosen] + 1e-10 * np.abs(own)
        self._root = np.linalg.cholesky(precision).transpose(0, 2, 1)
        self._means = np.linalg.solve(precision, linear[..., None])[..., 0]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        values, count = self._values.copy(), len(self._values)
        gaps = np.linalg.solve(self._root, rng.standard_normal((*self._means.shape, 1)))[..., 0]
        of_priors, is_of_priors = self._held.draw(count, rng), rng.random((count, 1)) < 0.5
        values[:, self._chosen] = np.where(
            is_of_priors, of_priors[:, self._chosen], self._means + gaps
        )
        return values

    def log_density(self, values: np.ndarray) -> np.ndarray:
        of_priors = (self._held.log_densities(values) - self._held.log_totals)[:, self._chosen]
        gaps = np.einsum("kij,kj->ki", self._root, values[:, self._chosen] - self._means)
        of_sites = np.log(self._root.diagonal(axis1=1, axis2=2)) - (gaps**2 + np.log(2 * np.pi)) / 2
        return np.logaddexp(of_priors.sum(axis=1), of_sites.sum(axis=1))


def first_values(conditional: Conditional) -> np.ndarray:
    """The means under the stand-ins, within any bounds."""
    model, count = conditional.model, len(conditional.sites.strengths)
    b = conditional.place(np.zeros((count, len(model.basis) + len(conditional.spectrum.values))))[0]
    return model.held.inside(model.centres + model.spreads * b[:, model.held_entries])


def step_held(conditional: Conditional, noise: np.ndarray, rng: np.random.Generator) -> None:
    """Updates `noise`: with the rest of it as it is, and then with h as it is."""
    model, own = conditional.model, conditional.model.held_entries
    likelihoods = list(zip(*conditional.held_likelihood(), strict=True))
    draws = conditional.draw_standard(conditional.standard(noise)[0])
    # The short walk is for where the sites fit too badly for a long one to be accepted.
    for steps in (STEPS_PER_VALUE * len(model.held), 2 + len(model.held)):
        proposed = noise.copy()
        for row, likelihood in zip(proposed, likelihoods, strict=True):
            row[own] = model.held.walk(*likelihood, row[own], steps, rng)
        new = conditional.draw_standard(conditional.standard(proposed)[0])
        taken = new.correction - draws.correction > log_uniform(rng, len(noise))
        noise[taken] = proposed[taken]
        for name, values in vars(new).items():
            getattr(draws, name)[taken] = values[taken]

    def b_at(points: np.ndarray) -> np.ndarray:
        return np.hstack([points[:, : own.start], (points[:, own] - model.centres) / model.spreads])

    def of_rows(latent: np.ndarray, rows: slice) -> Sequence[np.ndarray]:
        return model.likelihood(latent, conditional.sites.nugget_sds, rows)

    def log_likelihood(points: np.ndarray) -> np.ndarray:
        return conditional.spectrum.likelihood(b_at(points), draws.effects, of_rows, False)[0]

    points = np.hstack([draws.b[:, : own.start], noise[:, own]])
    moved = model.stretching.moved(points, log_likelihood, rng)
    coordinates = conditional.place(conditional.standard(noise)[0])[1]
    noise[:] = conditional.noise_for(b_at(moved), coordinates, noise)
    noise[:, own] = moved[:, own]
