"""Priors: on the coefficients, and on a family's scale parameter."""
