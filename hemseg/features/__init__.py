"""What classifiers see of a scene."""
