"""Classic targets for `cmcmc` and `inca`. Each takes (points, D) and returns a value for each."""

import numpy as np
from scipy import special

import covey

rng = np.random.default_rng(1)

MEAN = np.array([1.0, -2.0, 0.0])
COVARIANCE = np.array([[1.0, 1.8, 0.2], [1.8, 4.0, 0.5], [0.2, 0.5, 0.25]])


def correlated_normal(points):
    centred = points - MEAN
    return -0.5 * (centred @ np.linalg.inv(COVARIANCE) * centred).sum(axis=1)


X = np.column_stack([np.ones(40), rng.normal(size=40)])
Y = rng.binomial(1, special.expit(X @ [-0.5, 1.5]))


def logistic_regression(beta):
    """With N(0, 100) priors."""
    return special.log_expit((2 * Y - 1) * (beta @ X.T)).sum(axis=1) - (beta**2).sum(axis=1) / 200


def logistic_gradient(beta):
    return (Y - special.expit(beta @ X.T)) @ X - beta / 100


TRIALS = rng.integers(15, 50, 40)
EVENTS = rng.binomial(TRIALS, rng.beta(2.5, 14, 40))


def beta_binomial(points):
    """In log(a / b) and log(a + b), with each group's rate integrated out.

    The prior on (a, b) is proportional to (a + b)^(-5/2), and a * b is the Jacobian.
    """
    total = np.exp(points[:, 1:])
    a, b = total * special.expit(points[:, :1]), total * special.expit(-points[:, :1])
    groups = special.betaln(a + EVENTS, b + TRIALS - EVENTS) - special.betaln(a, b)
    return groups.sum(axis=1) + (np.log(a * b) - 2.5 * np.log(total))[:, 0]


ERRORS = rng.uniform(1, 2, 6)
ESTIMATES = rng.normal(3, np.sqrt(4**2 + ERRORS**2))


def one_way_centred(points):
    """mu, log tau and the groups' means. mu is flat, and tau is exponential with mean 5."""
    mu, log_tau, means = points[:, :1], points[:, 1:2], points[:, 2:]
    groups = ((means - mu) / np.exp(log_tau)) ** 2 + ((ESTIMATES - means) / ERRORS) ** 2
    return (-0.5 * groups - log_tau).sum(axis=1) + (log_tau - np.exp(log_tau) / 5)[:, 0]


def one_way_not_centred(points):
    """The same model, with each group's mean as mu + tau * z."""
    mu, log_tau, z = points[:, :1], points[:, 1:2], points[:, 2:]
    groups = z**2 + ((ESTIMATES - mu - np.exp(log_tau) * z) / ERRORS) ** 2
    return -0.5 * groups.sum(axis=1) + (log_tau - np.exp(log_tau) / 5)[:, 0]


if __name__ == "__main__":
    groups = [f"group{number}" for number in range(1, 7)]
    print(covey.cmcmc(correlated_normal, np.zeros(3), seed=1))
    print(covey.cmcmc(logistic_regression, {"a": 0, "b": 0}, gradient=logistic_gradient, seed=1))
    print(covey.inca(beta_binomial, {"log_odds": 0, "log_size": 0}, move="random_walk", seed=1))
    for target in (one_way_centred, one_way_not_centred):
        print(covey.cmcmc(target, np.zeros(8), names=["mu", "log_tau", *groups], seed=1))
