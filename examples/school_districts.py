"""Pupils above the national median in maths, in 303 California school districts.

The data are the 1998 STAR results that statsmodels ships. A Gaussian process carries the joint
effect of each district's ethnic make-up.
"""

import statsmodels.datasets

import covey

data = statsmodels.datasets.star98.load().data
make_up = ["PERASIAN", "PERBLACK", "PERHISP"]

fit = covey.kmr("cbind(NABOVE, NBELOW) ~ LOWINC + PTRATIO", data, Z=make_up, seed=1)
print(fit)
