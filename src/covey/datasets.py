"""Simulated data for trying the mixed models and the kernel machines."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from covey.errors import check_count
from covey.gp.dense import check_dense_size, correlations, root_of, squared_distances
from covey.models.kmr.coordinates import coclustering

__all__ = ["Mixture", "Schools", "mixture", "schools", "visits"]


@dataclass(frozen=True)
class Schools:
    """The result of `schools`.

    Examples
    --------
    >>> covey.datasets.schools(30).partitions.shape
    (400, 30)
    """

    #: A row for each school.
    data: pd.DataFrame
    #: Each school's cluster in each of 400 partitions: (partitions, schools).
    partitions: np.ndarray
    #: The co-clustering matrix of `partitions`.
    Z: np.ndarray
    #: Each school's true effect on the log odds.
    h: np.ndarray


def schools(n: int = 100, *, seed: int = 0) -> Schools:
    """Obesity in `n` schools, whose food environments have been clustered with some doubt.

    `data` has `obese`, `healthy`, `poverty` and `urban`. The true log odds are
    ``-1 + 0.3 * poverty + 0.2 * urban + h``, and h has a variance of 0.3.

    Parameters
    ----------
    n
        The number of schools, from 3 to 5,000.
    seed
        The same seed gives the same data.

    Returns
    -------
    Schools
        The table, the partitions, their `Z` for `covey.kmr`, and the true h.

    Examples
    --------
    >>> list(covey.datasets.schools(30).data)
    ['obese', 'healthy', 'poverty', 'urban']
    """
    n, rng = check_count("n", n, 3), np.random.default_rng(seed)
    check_dense_size(n, "Ask for fewer schools.")
    # Each school has a mix of four kinds of environment, and each partition draws one from it.
    mixes = rng.dirichlet(np.full(4, 0.3), n)
    partitions = (rng.random((400, n, 1)) > mixes.cumsum(axis=1)[:, :-1]).sum(axis=2)
    z = coclustering(partitions)
    squares = squared_distances(z, z)
    root = root_of(0.3 * correlations(squares, 2 / np.median(squares)))
    h = root @ rng.standard_normal(root.shape[1])
    poverty, urban = rng.normal(mixes[:, 0] - 0.25, 1).round(2), rng.random(n) < 0.5
    pupils = rng.integers(40, 500, n)
    obese = rng.binomial(pupils, special.expit(-1 + 0.3 * poverty + 0.2 * urban + h))
    data = pd.DataFrame(
        {"obese": obese, "healthy": pupils - obese, "poverty": poverty, "urban": urban}
    )
    return Schools(data, partitions, z, h)


@dataclass(frozen=True)
class Mixture:
    """The result of `mixture`.

    Examples
    --------
    >>> covey.datasets.mixture(50, 3).exposures
    ['z1', 'z2', 'z3']
    """

    #: A row for each person.
    data: pd.DataFrame
    #: The names of the exposures' columns.
    exposures: list[str]
    #: The exposures' true effect on each person's outcome.
    h: np.ndarray


def mixture(n: int = 300, n_exposures: int = 6, *, seed: int = 0) -> Mixture:
    """`n` people's correlated log concentrations, of which `z1`, `z2` and `z3` matter.

    z1's effect levels off, z2's is U-shaped, and z3 strengthens z1's. `outcome` is
    ``0.02 * (age - 50) + 0.3 * male + h`` plus noise of sd 0.7. `case` is 1 where that is
    over 0.5.

    Parameters
    ----------
    n
        The number of people, at least 10.
    n_exposures
        The number of exposures, at least 3.
    seed
        The same seed gives the same data.

    Returns
    -------
    Mixture
        The table, the exposures' names, and the true h.

    Examples
    --------
    >>> list(covey.datasets.mixture(50, 3).data)
    ['outcome', 'case', 'age', 'male', 'z1', 'z2', 'z3']
    """
    n, count = check_count("n", n, 10), check_count("n_exposures", n_exposures, 3)
    rng, names = np.random.default_rng(seed), [f"z{number}" for number in range(1, count + 1)]
    z = 0.7 * rng.standard_normal((n, 1)) + 0.51**0.5 * rng.standard_normal((n, count))
    h = 1.6 * (special.expit(1.5 * z[:, 0]) - 0.5) * (1 + 0.5 * z[:, 2]) + 0.2 * (z[:, 1] ** 2 - 1)
    age, male = rng.integers(20, 81, n), rng.integers(2, size=n)
    outcome = 0.02 * (age - 50) + 0.3 * male + h + rng.normal(0, 0.7, n)
    columns = {"outcome": outcome, "case": 1 * (outcome > 0.5), "age": age, "male": male}
    return Mixture(pd.DataFrame(columns | dict(zip(names, z.T, strict=True))), names, h)


def visits(patients: int = 120, *, seed: int = 0) -> pd.DataFrame:
    """A trial in ten clinics, whose patients are each seen five times in a year.

    `score` is 50, plus 0.5 a `month` and 0.4 more if `treated`, plus a curve in `age` that peaks at
    45, plus noise of sd 2. Clinics differ with an sd of 2, and patients with sds of 4 at the start
    and 0.3 in their slopes. `relapse` is 0 or 1, and is likelier when the expected score is low.

    Parameters
    ----------
    patients
        The number of patients, at least 10.
    seed
        The same seed gives the same data.

    Returns
    -------
    pandas.DataFrame
        A row for each visit.

    Examples
    --------
    >>> list(covey.datasets.visits(30))
    ['score', 'relapse', 'month', 'treated', 'age', 'patient', 'clinic']
    """
    count, rng = check_count("patients", patients, 10), np.random.default_rng(seed)
    who, month = np.repeat(np.arange(count), 5), np.tile(np.arange(0, 13, 3), count)
    clinic, treated, age = who % 10, rng.integers(2, size=count), rng.integers(20, 81, count)
    start = 50 + 6 * np.cos((age - 45) / 12) + rng.normal(0, 4, count)
    slope = 0.5 + 0.4 * treated + rng.normal(0, 0.3, count)
    expected = start[who] + slope[who] * month + rng.normal(0, 2, 10)[clinic]
    return pd.DataFrame(
        {
            "score": rng.normal(expected, 2).round(1),
            "relapse": rng.binomial(1, special.expit((52 - expected) / 4)),
            "month": month,
            "treated": treated[who],
            "age": age[who],
            "patient": [f"p{number + 1:03d}" for number in who],
            "clinic": np.array(list("ABCDEFGHIJ"))[clinic],
        }
    )
