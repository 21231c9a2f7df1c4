"""The batched GLM likelihood and its gradient, on the hardware at hand."""
