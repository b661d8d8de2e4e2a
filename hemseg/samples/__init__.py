"""Labelled pixels, their regions, and region-wise splits."""
