"""Scenes from files and arrays."""
