"""What each band is: its name, date and meaning, and how bands are picked, computed and matched to a model."""
