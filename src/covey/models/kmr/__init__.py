"""Kernel machine regression for binomial outcomes, with one length scale."""
