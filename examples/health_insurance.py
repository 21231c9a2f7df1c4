"""Doctor visits in the RAND Health Insurance Experiment (20,190 rows), as statsmodels ships it."""

import time

import statsmodels.datasets

import covey

data = statsmodels.datasets.randhie.load().data
formula = "mdvis ~ lncoins + idp + lpi + fmde + physlm + disea + hlthg + hlthf + hlthp"

seconds = []
for seed in (1, 2):
    start = time.perf_counter()
    fit = covey.glm_cmcmc(formula, data, family="poisson", seed=seed)
    seconds.append(time.perf_counter() - start)

print(fit)
print(f"\nThe first fit took {seconds[0]:.2f} s, with its start-up; the next {seconds[1]:.3f} s.")
