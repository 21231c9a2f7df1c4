import statsmodels.api as sm
import statsmodels.formula.api as smf


def statsmodels_fit(case):
    link = getattr(sm.families.links, case.family.link.title())()
    family = getattr(sm.families, case.family.name.title())(link)
    return smf.glm(case.formula, case.data, family=family).fit()
