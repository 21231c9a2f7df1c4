"""Gaussian-process algebra that the kernel machines share."""
