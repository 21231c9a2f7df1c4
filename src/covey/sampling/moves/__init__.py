"""Transitions of the ensemble, each of which leaves the target exactly invariant."""
