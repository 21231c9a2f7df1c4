"""Random streams that a fit's seed determines."""

import numpy as np


def generator(seed: int, *purpose: int) -> np.random.Generator:
    """Each `purpose`, such as a chain's number, gets a stream independent of the others."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=purpose)))
