"""Masks of clouds and of the area of interest, and the count of what a scene lacks."""
