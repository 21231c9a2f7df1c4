"""The default prior as docs/default-prior.md defines it, slowly, for tall designs of full rank."""

import numpy as np
from scipy import optimize, special
from truth import MEANS, log_likelihood

LEAST_SD = {"logit": 2, "probit": 1.25, "log": 2, "cloglog": 2}


def default_prior(family, x, y, trials=1, offset=0):
    """The mean and covariance of a binomial or Poisson model's coefficients."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    trials, offset = (np.broadcast_to(values, y.shape) for values in (trials, offset))
    leverages = np.square(np.linalg.qr(np.sqrt(trials)[:, None] * x)[0]).sum(axis=1)
    if family.name == "poisson":
        level = np.log((y.sum() + 0.5) / np.exp(offset).sum())
    else:
        quantile = special.logit if family.link == "logit" else special.ndtri
        level = quantile((y.sum() + 0.5) / (trials.sum() + 1)) - offset.mean()
    weights, sd, mode = leverages, 100.0, np.zeros(x.shape[1])
    for _ in range(25):
        middle = weights @ x / weights.sum()
        form = (x - middle).T * weights @ (x - middle) + np.outer(middle, middle) / 25
        mean, precision = np.linalg.solve(form, middle * level / 25), form / sd**2
        mode = _mode(family, x, y, trials, offset, mean, precision, mode)
        eta, information = x @ mode, _derivatives(family, x @ mode + offset, y, trials)[1]
        distances = np.abs(eta - information @ eta / information.sum())
        weights = leverages * (10 / np.maximum(distances, 10)) ** 2
        squares = weights @ (eta - weights @ eta / weights.sum()) ** 2
        sd = np.sqrt(LEAST_SD[family.link] ** 2 + squares / max(x.shape[1] - 1, 1))
    return mean, np.linalg.inv(precision)


def _derivatives(family, eta, y, trials):
    """Each row's slope of the log likelihood, and its information."""
    mean = MEANS[family.link](eta)
    if family.link == "probit":
        up, at, down = (log_likelihood(family, eta + d, y, None, trials) for d in (1e-4, 0, -1e-4))
        return (up - down) / 2e-4, (2 * at - up - down) / 1e-8
    return y - trials * mean, mean if family.link == "log" else trials * mean * (1 - mean)


def _mode(family, x, y, trials, offset, mean, precision, start):
    def score(at):
        slopes, information = _derivatives(family, x @ at + offset, y, trials)
        return x.T @ slopes - precision @ (at - mean), -(x.T * information) @ x - precision

    return optimize.root(score, start, jac=True, method="lm").x
