"""Matrices and their factorisations, with no statistics in them."""
