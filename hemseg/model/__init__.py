"""The fitted model, its file, and the check on a new scene."""
