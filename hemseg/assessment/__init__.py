"""Counting a map against a reference, and cross-validation."""
