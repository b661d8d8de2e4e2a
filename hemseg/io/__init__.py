"""Scenes, samples, outputs and models, to and from files and arrays."""
