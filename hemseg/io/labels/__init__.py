"""Class maps and samples from files and arrays."""
