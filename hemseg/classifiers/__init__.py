"""Each class's evidence at each pixel."""
