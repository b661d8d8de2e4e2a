"""Estimators of accuracy, area and calibration, on tables of counts."""
