"""Kernel machine regression for exposure mixtures, with a length scale for each exposure."""
