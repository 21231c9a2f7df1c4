"""`kmr`'s steps for held coefficients. The sites propose, and the true likelihood decides."""

from collections.abc import Sequence

import numpy as np

from covey.gp.held import STEPS_PER_VALUE
from covey.models.kmr.conditional import Conditional
from covey.sampling.target import log_uniform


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
