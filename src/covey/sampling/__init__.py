"""The particle ensemble. It sees a model only as a batched log density."""
