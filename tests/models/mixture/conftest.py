"""One fit for the tests that compare others with it."""

import pytest
from small_cohort import fitted


@pytest.fixture(scope="session")
def unbroken():
    return fitted()
