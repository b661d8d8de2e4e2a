"""Whole jobs, from files to map and report."""
