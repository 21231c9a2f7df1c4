"""`cmcmc` and `inca`: sampling a log density that the user writes."""
