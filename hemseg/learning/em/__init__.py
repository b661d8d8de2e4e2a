"""Fitting by expectation maximisation."""
