"""The models: an entry point, a posterior and a fit for each."""
