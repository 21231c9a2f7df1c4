"""A mixture study that is quick to fit."""

import covey

COHORT = covey.datasets.mixture(60, 3, seed=2)
DATA, EXPOSURES = COHORT.data, COHORT.exposures


def fitted(data=DATA, **options):
    return covey.kmr_mixture("outcome ~ age", data, EXPOSURES, **({"seed": 1} | options))
