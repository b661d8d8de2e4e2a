"""Where a scene holds no measurement: undeclared fill, clouds, and what lies outside the area of interest."""
