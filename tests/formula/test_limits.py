"""A formula that would never finish is refused at once."""

import numpy as np
import pandas as pd
import pytest
from designs import design

import covey
from covey.formula import limits


def noise(rows, columns):
    values = np.random.default_rng(1).normal(size=(rows, columns))
    return pd.DataFrame(values).add_prefix("v").rename(columns={"v0": "y"})


@pytest.mark.parametrize(
    ("right", "shape", "message"),
    [
        (".^6", (9, 30), "limit of 5,000"),
        (".:.:.:.", (9, 90), "limit of 5,000"),
        (" * ".join(f"v{at}" for at in range(1, 28)), (9, 28), "limit of 5,000"),
        (".", (3, 12_000), "limit of 5,000"),
        ("ns(v1, df=9000)", (20_000, 2), "limit of 5,000"),
        ("cc(v1, df=9000)", (20_000, 2), "limit of 5,000"),
        ("bs(v1, df=4000)", (300_000, 2), "limit of 1,000,000,000 cells"),
        ("bs(v1, degree=900)", (9, 2), "degree is past the limit"),
        ("poly(v1, 10^6, raw=TRUE)", (9, 2), "degree is past the limit"),
        ("cut(v1, 10^9)", (9, 2), "limit of 5,000"),
        ("cut(v1, seq(0, 1, by=1e-12))", (9, 2), "limit of 5,000"),
        ("I(v1 * 7^8^9^2)", (9, 2), "must be finite"),
        (f"I({' - '.join(['v1'] * 3000)})", (9, 2), "too long or nested too deeply"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_formula_that_would_never_finish_is_refused(right, shape, message):
    with pytest.raises(ValueError, match=message):
        covey.glm_cmcmc(f"y ~ {right}", noise(*shape))


def test_only_stored_cells_count(monkeypatch):
    """A factor of many levels takes two in each row, and a repeated row none."""
    data = noise(2000, 2).assign(g=np.arange(2000) % 50)
    monkeypatch.setattr(limits, "MOST_CELLS", 8000)
    assert design("y ~ v1 + C(g)", data).matrix.shape == (2000, 51)
    monkeypatch.setattr(limits, "MOST_CELLS", 7999)
    assert design("y ~ v1 + C(g)", data.assign(v1=data.v1 > 0)).rows == 2000
    with pytest.raises(ValueError, match="2,000 rows and 4 cells in each"):
        design("y ~ v1 + C(g)", data)


def test_an_order_past_the_number_of_terms_adds_nothing():
    def names(right):
        return set(covey.glm_cmcmc(f"y ~ {right}", noise(40, 4), seed=1).coef().index)

    assert names("(v1 + v2 + v3)^500") == names("v1 * v2 * v3")
