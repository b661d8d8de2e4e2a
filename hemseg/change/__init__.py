"""Change between two dates: without samples as change or no change, and with them as transitions between classes."""
