"""What a chain carries from one segment to the next."""

from dataclasses import dataclass

import numpy as np

from covey.compiled.spike_slab import ProposalTable
from covey.models.mixture.sites import NO_SITES, Sites


@dataclass(frozen=True)
class Tuning:
    """An iteration takes `steps` steps on the surrogate's knots; or exact ones, if it has none.

    With `model_knots` the model itself is of low rank. With `sketch_rates`, the surrogate is a
    `Sketch` whose skeleton interpolates at those rates. `sigma2` is a typical value.
    """

    table: ProposalTable
    surrogate_knots: np.ndarray
    sketch_rates: np.ndarray
    model_knots: np.ndarray
    steps: int
    sigma2: float
    sites: Sites = NO_SITES

    @property
    def move(self) -> str:
        if len(self.sketch_rates):
            return "sketch"
        return "surrogate" if len(self.surrogate_knots) else "collapsed"


@dataclass(frozen=True)
class State:
    """`count` numbers the iterations. With `key` it seeds each, so a chain can stop anywhere.

    `held` has the values of the coefficients whose priors are not normal, in those priors' scales.
    For counts, `sigma2` is any dispersion instead.
    """

    theta: np.ndarray
    sigma2: float
    latent: np.ndarray
    key: tuple[int, ...]
    held: np.ndarray
    count: int = 0
