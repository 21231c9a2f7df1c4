"""The families and links: which responses they take, and their likelihoods row by row."""
