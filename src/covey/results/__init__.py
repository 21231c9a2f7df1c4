"""Draws, summaries and printouts, for any model."""
