"""Fitting to labelled pixels."""
