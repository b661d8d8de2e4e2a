"""Accuracy estimators and the report."""
