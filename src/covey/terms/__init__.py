"""What adds to a regression's linear predictor."""
