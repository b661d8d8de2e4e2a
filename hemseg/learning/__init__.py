"""Fitting class models, with or without labels."""
