"""GLMs with group terms or smooths."""
