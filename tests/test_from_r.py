"""The translations of docs/from-r.md, against posteriors from rstanarm 2.32.2 and brms 2.23.0.

R had `TABLE` as `data`, with `seed = 1` and four chains: 20,000 draws from rstanarm, and 10,000
from brms, whose models ran as the independent parts of one `mvbf(..., rescor = FALSE)`.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import covey
from covey.priors import cauchy, exponential, gamma, laplace, normal, student_t

# Some priors here are meant to pull against the data.
pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")

# Simulated. There are few rows, and age is far from 0 with an sd of 7, so the prior's form matters.
COLUMNS = {
    "age": "52 55 50 44 48 43 53 64 48 46 56 55 53 44 52 58 40 48 35 40 "
    "35 50 41 54 53 50 29 47 52 53 38 48 43 45 62 45 52 60 47 51",
    "male": "0 0 0 0 0 1 0 0 0 0 0 1 0 1 1 0 0 0 0 0 0 0 1 0 1 0 1 0 1 0 1 0 0 1 0 0 0 0 1 1",
    "y": "113 118 116 117 113 128 78 118 106 118 124 126 121 122 123 130 100 120 113 108 "
    "118 108 129 119 122 112 128 116 123 123 112 113 124 121 129 113 121 127 125 133",
    "case": "1 0 1 0 0 0 1 1 1 1 0 0 1 0 0 1 0 0 1 0 0 0 1 0 1 0 0 1 0 0 0 1 1 0 1 0 0 1 1 1",
    "visits": "2 3 1 1 1 6 0 3 2 1 4 3 0 0 4 6 0 7 1 0 1 5 0 3 10 2 1 2 8 2 1 2 1 4 4 2 0 2 3 2",
    "cost": "16 6 9 15 9 11 8 5 11 13 18 12 8 28 12 15 1 7 4 4 "
    "20 11 4 16 23 14 23 12 22 10 7 13 11 10 15 13 16 13 4 25",
    "percent": "33 37 34 4 33 59 44 73 20 49 14 59 31 42 48 40 13 60 13 18 "
    "8 18 54 61 70 39 24 22 34 40 28 30 30 22 47 18 32 60 69 70",
    "hits": "8 4 2 9 1 0 11 0 2 3 0 11 6 4 10 8 2 2 1 5 1 2 5 7 5 5 2 10 6 10 1 5 7 5 3 8 2 6 9 8",
    "grade": "3 2 1 2 1 2 1 3 2 3 3 2 1 3 2 1 1 3 1 1 1 2 2 3 3 1 1 1 3 2 2 2 1 3 1 2 1 2 3 2",
    "w": "1 1 1 1 1 2 1 3 2 1 2 1 2 2 2 3 2 2 2 1 2 2 2 1 2 2 1 2 2 1 2 1 2 2 4 1 2 4 2 1",
}
TABLE = pd.DataFrame({name: map(int, text.split()) for name, text in COLUMNS.items()})
TABLE = TABLE.assign(share=TABLE.percent / 100, n=12, one=1)

Y_MEAN, Y_SD = TABLE.y.mean(), TABLE.y.std()
PROBIT = stats.norm.pdf(0) / stats.logistic.pdf(0)
RSTANARM = {"slopes": normal(0, 2.5, autoscale=True), "Intercept": normal(0, 2.5)}
FLAT = normal(0, 1000, autoscale=True)
BRMS = {"slopes": FLAT, "Intercept": student_t(3, 0, 2.5)}
BRMS_Y = {"slopes": FLAT, "Intercept": student_t(3, 119.5, 8.9), "sigma": student_t(3, 0, 8.9)}


class Case(NamedTuple):
    """`posterior` has a line for each of R's parameters, in the order of Covey's.

    A line has R's name, the mean and its Monte Carlo error, then the sd and its error. `more` has
    Covey's further arguments.
    """

    call: str
    posterior: str
    formula: str
    family: str | covey.Family
    prior: dict
    more: dict | None = None

    @property
    def reference(self):
        return np.array([line.split()[1:] for line in self.posterior.strip().split("\n")], float).T

    def fit(self, **changes):
        arguments = {"formula": self.formula, "prior": self.prior, **(self.more or {}), **changes}
        fit = covey.glm_cmcmc(data=TABLE, family=self.family, ess=20_000, seed=1, **arguments)
        assert fit.converged
        return fit


EXACT = {
    "rstanarm gaussian": Case(
        "stan_glm(y ~ age + male)",
        """
        (Intercept)     99.611    0.069      9.961    0.078
        age            0.32212   0.0014     0.1983   0.0015
        male            9.9437    0.023      3.182    0.024
        sigma            8.933   0.0081      1.085   0.0092
        """,
        "y ~ age + male",
        "gaussian",
        RSTANARM | {"Intercept": normal(Y_MEAN, 2.5, autoscale=True), "sigma": exponential(Y_SD)},
    ),
    "rstanarm stated": Case(
        "stan_glm(y ~ age + male, prior = normal(0, 0.2, autoscale = TRUE), prior_intercept = "
        "normal(100, 5), prior_aux = exponential(2))",
        """
        (Intercept)     105.54    0.049      7.148    0.051
        age            0.19827  0.00095     0.1429    0.001
        male            6.8013    0.016      2.298    0.017
        sigma           7.6487   0.0051     0.7333   0.0057
        """,
        "y ~ age + male",
        "gaussian",
        {
            "slopes": normal(0, 0.2, autoscale=True),
            "Intercept": normal(100, 5),
            "sigma": exponential(1 / 2),
        },
    ),
    "rstanarm heavy tails": Case(
        "stan_glm(y ~ age + male, prior = student_t(4, 0, c(0.1, 2)), prior_intercept = "
        "cauchy(100, 5), prior_aux = normal(0, 0.3, autoscale = TRUE))",
        """
        (Intercept)     112.79    0.045      5.739    0.047
        age           0.078446  0.00084     0.1107  0.00091
        male            4.7816    0.023      2.783    0.018
        sigma           8.4073   0.0069     0.8453   0.0064
        """,
        "y ~ age + male",
        "gaussian",
        {
            "age": student_t(4, 0, 0.1),
            "male": student_t(4, 0, 2),
            "Intercept": cauchy(100, 5),
            "sigma": normal(0, 0.3, autoscale=True),
        },
    ),
    "rstanarm log link": Case(
        'stan_glm(y ~ age + male, gaussian("log"), prior = normal(0, 0.002, autoscale = '
        "TRUE), init_r = 0.5)",
        """
        (Intercept)     4.6728  0.00051    0.07208  0.00054
        age          0.0016899    1e-05   0.001427  1.1e-05
        male          0.057515  0.00016    0.02244  0.00016
        sigma           9.0011   0.0085      1.088   0.0097
        """,
        "y ~ age + male",
        covey.gaussian("log"),
        {
            "slopes": normal(0, 0.002 * Y_SD, autoscale=True),
            "Intercept": normal(0, 2.5 * Y_SD),
            "sigma": exponential(Y_SD),
        },
    ),
    "rstanarm logit": Case(
        "stan_glm(case ~ age + male, binomial())",
        """
        (Intercept)     -3.994     0.02      2.639    0.021
        age           0.080448   0.0004    0.05247  0.00041
        male          -0.50899   0.0057      0.777   0.0058
        """,
        "case ~ age + male",
        "binomial",
        RSTANARM,
    ),
    "rstanarm probit": Case(
        'stan_glm(case ~ age + male, binomial("probit"), prior = normal(0, 0.2), '
        "prior_intercept = normal(1, 0.2))",
        """
        (Intercept)    -2.1905    0.011      1.465    0.011
        age           0.049695  0.00022    0.02989  0.00021
        male         -0.095405   0.0019     0.2613   0.0019
        """,
        "case ~ age + male",
        covey.binomial("probit"),
        {"slopes": normal(0, 0.2 * PROBIT), "Intercept": normal(1, 0.2 * PROBIT)},
    ),
    "rstanarm cloglog": Case(
        'stan_glm(cbind(hits, 12 - hits) ~ age + male, binomial("cloglog"), prior = '
        "laplace(0, 0.1))",
        """
        (Intercept)    -2.1446   0.0038     0.5071   0.0034
        age           0.029604  7.1e-05    0.00988  6.9e-05
        male           0.16558   0.0013     0.1333  0.00086
        """,
        "cbind(hits, 12 - hits) ~ age + male",
        covey.binomial("cloglog"),
        RSTANARM | {"slopes": laplace(0, 0.1)},
    ),
    "rstanarm poisson": Case(
        "stan_glm(visits ~ age + male + offset(log(w)), poisson())",
        """
        (Intercept)    -1.9622   0.0074     0.7954    0.006
        age           0.039998  0.00013    0.01464  0.00011
        male           0.77279    0.002     0.2238   0.0016
        """,
        "visits ~ age + male + offset(log(w))",
        "poisson",
        RSTANARM,
    ),
    "rstanarm negative binomial": Case(
        "stan_glm(visits ~ age + male, neg_binomial_2())",
        """
        (Intercept)              -2.7437    0.009      1.189   0.0086
        age                     0.068003  0.00017    0.02303  0.00017
        male                     0.75544   0.0023     0.3163   0.0024
        reciprocal_dispersion     2.8469   0.0088      1.147    0.011
        """,
        "visits ~ age + male",
        "negative_binomial",
        RSTANARM | {"theta": exponential(1)},
    ),
    "rstanarm gamma": Case(
        'stan_glm(cost ~ age + male, Gamma("log"))',
        """
        (Intercept)     2.0002   0.0048     0.6458   0.0047
        age          0.0083968  9.4e-05    0.01279  9.3e-05
        male           0.34386   0.0016     0.2136   0.0016
        shape           2.9973   0.0048     0.6453   0.0047
        """,
        "cost ~ age + male",
        "gamma",
        RSTANARM | {"alpha": exponential(1)},
    ),
    "rstanarm beta": Case(
        "stan_betareg(share ~ age + male)",
        """
        (Intercept)    -4.0348   0.0063      0.853   0.0064
        age           0.066992  0.00012    0.01671  0.00012
        male           0.87893   0.0018     0.2564   0.0019
        (phi)            7.715    0.012      1.635    0.012
        """,
        "share ~ age + male",
        "beta",
        RSTANARM | {"male": normal(0, 2.5), "kappa": exponential(1)},
    ),
    "rstanarm beta, autoscaled": Case(
        "stan_betareg(share ~ age + male, prior = normal(0, 0.2, autoscale = TRUE))",
        """
        (Intercept)    -2.5943   0.0053     0.7339   0.0052
        age           0.041297   0.0001    0.01462  0.00011
        male           0.29174   0.0012     0.1648   0.0011
        (phi)           6.5026     0.01      1.438    0.011
        """,
        "share ~ age + male",
        "beta",
        RSTANARM
        | {"age": normal(0, 0.2, autoscale=True), "male": normal(0, 0.2), "kappa": exponential(1)},
    ),
    # Covey gets no weights here: this version of rstanarm ignores them in such a model.
    "rstanarm gaussian weights": Case(
        "stan_glm(y ~ age + male, weights = w, prior = normal(0, 1), prior_intercept = "
        "normal(100, 20), prior_aux = exponential(0.1))",
        """
        (Intercept)     109.14     0.07      10.34    0.079
        age            0.17965   0.0014     0.2108   0.0016
        male           0.77606   0.0065      0.981   0.0077
        sigma           9.8096   0.0088      1.172   0.0094
        """,
        "y ~ age + male",
        "gaussian",
        {"slopes": normal(0, 1), "Intercept": normal(100, 20), "sigma": exponential(10)},
    ),
    # Centred and scaled by hand, as rstanarm does it: with no weights.
    "rstanarm weights": Case(
        "stan_glm(case ~ age + male, binomial(), weights = w, prior = normal(0, 0.3, "
        "autoscale = TRUE), prior_intercept = normal(1, 0.2))",
        """
        (Intercept)    -1.8427   0.0095      1.321     0.01
        age           0.053379  0.00019    0.02648   0.0002
        male          -0.47855   0.0031     0.4233   0.0032
        """,
        "case ~ 0 + one + I(age - 48.475) + I(male - 0.3)",
        "binomial",
        {
            "one": normal(1, 0.2),
            "I(age - 48.475)": normal(0, 0.3 / TABLE.age.std()),
            "I(male - 0.3)": normal(0, 0.3 / TABLE.male.std()),
        },
        {"weights": "w"},
    ),
    "rstanarm survey weights": Case(
        "stan_glm(case ~ age + male, binomial(), weights = w * sum(w) / sum(w^2), prior = "
        "normal(0, 1), prior_intercept = normal(0, 10))",
        """
        (Intercept)    -5.2882    0.022      2.877    0.023
        age            0.10947  0.00044    0.05651  0.00045
        male          -0.39289   0.0048     0.6534   0.0049
        """,
        "case ~ age + male",
        "binomial",
        {"slopes": normal(0, 1), "Intercept": normal(0, 10)},
        {"survey_weights": "w"},
    ),
    "brms gaussian": Case(
        "brm(y ~ age + male)",
        """
        b_Intercept     99.716    0.091      9.924     0.11
        b_age          0.32052   0.0018     0.1974   0.0021
        b_male          10.003    0.031       3.21    0.034
        sigma           8.9352    0.011      1.067    0.013
        """,
        "y ~ age + male",
        "gaussian",
        BRMS_Y,
    ),
    "brms student": Case(
        "brm(y ~ age + male, family = student())",
        """
        b_Intercept     99.309    0.081      8.254    0.084
        b_age          0.35544   0.0016     0.1652   0.0017
        b_male          8.4842    0.023      2.423    0.026
        sigma           6.0688    0.012      1.108    0.011
        nu              7.2978    0.062      5.579     0.13
        """,
        "y ~ age + male",
        "student_t",
        BRMS_Y,
    ),
    "brms stated": Case(
        "brm(y ~ age + male, family = student(), prior = prior(normal(0, 0.2), class = b) + "
        "prior(normal(100, 5), class = Intercept) + prior(exponential(0.5), class = sigma) + "
        "prior(gamma(4, 1), class = nu))",
        """
        b_Intercept     109.36    0.061      6.724    0.067
        b_age          0.18367   0.0012     0.1354   0.0014
        b_male        0.054262   0.0018      0.203   0.0021
        sigma           6.1709    0.011      1.035    0.011
        nu              3.8072    0.014      1.477    0.017
        """,
        "y ~ age + male",
        "student_t",
        {
            "slopes": normal(0, 0.2),
            "Intercept": normal(100, 5),
            "sigma": exponential(1 / 0.5),
            "nu": gamma(4, 1),
        },
    ),
    "brms weights": Case(
        "brm(y | weights(w) ~ age + male)",
        """
        b_Intercept     94.242    0.068      6.455    0.063
        b_age           0.4583   0.0013     0.1247   0.0012
        b_male          8.3773    0.021       2.12    0.021
        sigma            7.923   0.0072     0.6923   0.0072
        """,
        "y ~ age + male",
        "gaussian",
        BRMS_Y,
        {"weights": "w"},
    ),
    "brms raw intercept": Case(
        "brm(y ~ 0 + Intercept + age + male, prior = prior(normal(0, 30), class = b))",
        """
        b_Intercept     89.498     0.14      9.898     0.12
        b_age           0.5205   0.0028     0.1969   0.0024
        b_male          10.878    0.036       3.22    0.034
        sigma           9.0302    0.012      1.104    0.013
        """,
        "y ~ age + male",
        "gaussian",
        {"sigma": student_t(3, 0, 8.9)},
        {"prior_var": 30**2},
    ),
    "brms bernoulli": Case(
        "brm(case ~ age + male, family = bernoulli(), prior = prior(double_exponential(0, "
        "0.3), class = b) + prior(normal(0, 0.02), class = b, coef = age))",
        """
        b_Intercept   -0.76545   0.0087     0.9472   0.0096
        b_age         0.012444  0.00016    0.01811  0.00018
        b_male        -0.14471    0.004     0.3458   0.0057
        """,
        "case ~ age + male",
        "bernoulli",
        BRMS | {"slopes": laplace(0, 0.3), "age": normal(0, 0.02)},
    ),
    "brms probit": Case(
        'brm(hits | trials(n) ~ age + male, family = binomial("probit"), prior = '
        "prior(normal(0, 0.3), class = b))",
        """
        b_Intercept    -1.7008   0.0038     0.4228   0.0044
        b_age         0.028629  7.3e-05   0.008364  8.9e-05
        b_male         0.24529   0.0011     0.1208   0.0012
        """,
        "cbind(hits, n - hits) ~ age + male",
        covey.binomial("probit"),
        BRMS | {"slopes": normal(0, 0.3)},
    ),
    "brms poisson": Case(
        "brm(visits ~ age + male + offset(log(w)), family = poisson())",
        """
        b_Intercept    -1.9712   0.0093     0.7945   0.0074
        b_age         0.040198  0.00016    0.01462  0.00013
        b_male         0.77109   0.0025     0.2257   0.0021
        """,
        "visits ~ age + male + offset(log(w))",
        "poisson",
        BRMS | {"Intercept": student_t(3, 0.212, 2.5)},
    ),
    "brms negative binomial": Case(
        "brm(visits ~ age + male, family = negbinomial(), prior = prior(gamma(2, 0.5), class "
        "= shape))",
        """
        b_Intercept     -2.729    0.011       1.08     0.01
        b_age         0.067601   0.0002    0.02079  0.00021
        b_male         0.76173   0.0027     0.2828   0.0028
        shape           4.8036    0.024      2.293    0.032
        """,
        "visits ~ age + male",
        "negative_binomial",
        BRMS | {"Intercept": student_t(3, 0.7, 2.5), "theta": gamma(2, 0.5)},
    ),
    "brms gamma": Case(
        'brm(cost ~ age + male, family = Gamma("log"))',
        """
        b_Intercept     1.9998   0.0057     0.6217   0.0066
        b_age        0.0084601  0.00011    0.01234  0.00013
        b_male         0.34374   0.0019     0.2029    0.002
        shape           3.3102   0.0073     0.7327   0.0078
        """,
        "cost ~ age + male",
        "gamma",
        BRMS | {"Intercept": student_t(3, 2.5, 2.5), "alpha": gamma(0.01, 0.01)},
    ),
    "brms beta": Case(
        "brm(share ~ age + male, family = Beta())",
        """
        b_Intercept    -4.2431   0.0075     0.7255   0.0074
        b_age         0.070398  0.00014     0.0142  0.00015
        b_male          0.9335   0.0022     0.2186   0.0023
        phi             11.322    0.026       2.56    0.025
        """,
        "share ~ age + male",
        "beta",
        BRMS | {"kappa": gamma(0.01, 0.01)},
    ),
    "brms beta-binomial": Case(
        "brm(hits | trials(n) ~ age + male, family = beta_binomial())",
        """
        b_Intercept    -2.3522    0.013      1.294    0.013
        b_age          0.03829  0.00025    0.02579  0.00027
        b_male         0.40501   0.0039     0.3918   0.0038
        phi             3.5711    0.011      1.135     0.02
        """,
        "cbind(hits, n - hits) ~ age + male",
        "beta_binomial",
        BRMS | {"kappa": gamma(0.01, 0.01)},
    ),
}

# Covey lacks one of the priors of each of these.
NEAREST = {
    "brms logit cuts": Case(
        "brm(grade ~ age + male, family = cumulative())",
        """
        b_age              0.1177  0.00055    0.04974  0.00048
        b_male             2.0914   0.0083     0.7602   0.0078
        b_Intercept[1]     5.6904    0.028        2.5    0.024
        b_Intercept[2]     7.6253     0.03      2.619    0.026
        """,
        "grade ~ age + male",
        "ordinal",
        {"slopes": FLAT},
    ),
    "brms probit cuts": Case(
        'brm(grade ~ age + male, family = cumulative("probit"), prior = prior(normal(0, 0.3), '
        "class = b))",
        """
        b_age            0.051578  0.00023    0.02646  0.00029
        b_male            0.41259   0.0024     0.2453   0.0026
        b_Intercept[1]     2.2692    0.012       1.31    0.014
        b_Intercept[2]     3.3047    0.012      1.341    0.014
        """,
        "grade ~ age + male",
        covey.ordinal("probit"),
        {"slopes": normal(0, 0.3)},
    ),
    # Under this prior the shape has no posterior mean, so it has no line.
    "brms inverse gamma": Case(
        "brm(visits ~ age + male, family = negbinomial())",
        """
        b_Intercept      -2.73    0.012      1.041    0.011
        b_age         0.067576  0.00022    0.01992   0.0002
        b_male         0.76136   0.0027     0.2768    0.003
        """,
        "visits ~ age + male",
        "negative_binomial",
        BRMS | {"Intercept": student_t(3, 0.7, 2.5)},
    ),
    "rstanarm R2": Case(
        'stan_polr(factor(grade) ~ age + male, prior = R2(0.25, "mean"))',
        """
        age     0.06793  0.00036    0.03859  0.00029
        male      1.264   0.0056     0.5995   0.0044
        1|2      3.0797    0.019      1.949    0.015
        2|3      4.8128    0.019       2.04    0.016
        """,
        "grade ~ age + male",
        "ordinal",
        {},
    ),
}


def draws_as_in_r(fit):
    """With sigma for its square, and the raw intercept for one that was centred by hand."""
    draws = fit.draws[fit.summary().index].copy()
    if "sigma2" in draws:
        draws["sigma2"] **= 0.5
    if "one" in draws:
        draws["one"] -= draws.iloc[:, 1:] @ TABLE[["age", "male"]].mean().to_numpy()
    return draws.to_numpy()


def distance(case, fit, weights=None):
    """The largest gap from one of R's means or sds, in combined Monte Carlo errors."""
    draws = draws_as_in_r(fit)
    weights = np.ones(len(draws)) if weights is None else weights / weights.mean()
    ess = fit.summary()["ess"].to_numpy() / np.mean(weights**2)
    mean = np.average(draws, 0, weights)
    variance, fourth = (np.average((draws - mean) ** power, 0, weights) for power in (2, 4))
    mean_error = np.sqrt(variance / ess)
    sd_error = np.sqrt((fourth - variance**2) / (4 * variance * ess))
    r_mean, r_mean_error, r_sd, r_sd_error = case.reference
    return max(
        np.max(np.abs(mean - r_mean) / np.hypot(mean_error, r_mean_error)),
        np.max(np.abs(variance**0.5 - r_sd) / np.hypot(sd_error, r_sd_error)),
    )


@pytest.mark.parametrize("name", EXACT)
def test_a_translation_has_rs_posterior(name):
    assert distance(EXACT[name], EXACT[name].fit()) < 4


def test_the_pages_default_priors_are_those_checked_here():
    page = (Path(__file__).parent.parent / "docs" / "from-r.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert names["rstanarm_default"] == RSTANARM
    assert names["brms_default"] == BRMS
    assert names["rstanarm_gaussian"](TABLE.y) == EXACT["rstanarm gaussian"].prior
    assert names["brms_gaussian"](TABLE.y) == BRMS_Y


MISTAKES = {
    "rate for mean": ("rstanarm stated", {"sigma": exponential(2)}, {}),
    "brms's rate for mean": ("brms stated", {"sigma": exponential(0.5)}, {}),
    "no autoscale": ("rstanarm stated", {"slopes": normal(0, 0.2)}, {}),
    "autoscale without sd(y)": (
        "rstanarm log link",
        {"slopes": normal(0, 0.002, autoscale=True)},
        {},
    ),
    "probit scales as written": (
        "rstanarm probit",
        {"slopes": normal(0, 0.2), "Intercept": normal(1, 0.2)},
        {},
    ),
    "probit scales widened for brms": ("brms probit", {"slopes": normal(0, 0.3 * PROBIT)}, {}),
    "sd for range": ("rstanarm beta, autoscaled", {"male": normal(0, 0.2, autoscale=True)}, {}),
    "centred for raw": (
        "brms raw intercept",
        {"slopes": normal(0, 30), "Intercept": normal(0, 30)},
        {"prior_var": None},
    ),
    "survey weights for frequencies": (
        "brms weights",
        {},
        {"weights": None, "survey_weights": "w"},
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistranslation_is_caught(mistake):
    name, priors, changes = MISTAKES[mistake]
    case = EXACT[name]
    assert distance(case, case.fit(prior=case.prior | priors, **changes)) > 8


def test_weights_move_coveys_centres_and_not_rstanarms():
    case = EXACT["rstanarm weights"]
    prior = {"slopes": normal(0, 0.3, autoscale=True), "Intercept": normal(1, 0.2)}
    assert distance(case, case.fit(formula="case ~ age + male", prior=prior)) > 8


@pytest.mark.parametrize(
    ("name", "link"), [("brms logit cuts", stats.logistic), ("brms probit cuts", stats.norm)]
)
def test_only_the_prior_on_the_cuts_differs_from_brms(name, link):
    fit = NEAREST[name].fit()
    slopes, cuts = np.hsplit(draws_as_in_r(fit), 2)
    centred = cuts - (slopes @ TABLE[["age", "male"]].mean().to_numpy())[:, None]
    # A flat Dirichlet on the levels gives the cuts the product of the link's densities.
    ratios = stats.t.pdf(centred, 3, 0, 2.5) / link.pdf(centred)
    assert distance(NEAREST[name], fit, ratios.prod(axis=1)) < 4


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("brms logit cuts", 0, 0.1),
        ("brms probit cuts", 0, 0.1),
        ("brms inverse gamma", 0, 0.1),
        ("rstanarm R2", 0.8, 1.2),
    ],
)
def test_the_nearest_translation_is_as_near_as_the_page_says(name, least, most):
    mean, _, sd, _ = NEAREST[name].reference
    ours = draws_as_in_r(NEAREST[name].fit()).mean(axis=0)[: len(mean)]
    assert least < np.max(np.abs(ours - mean) / sd) < most
