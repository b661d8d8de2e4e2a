"""Fill that no file declares: collars, scan-line gaps, and tiles absent from a mosaic."""
