"""From a map to what a client gets: a minimum mapping unit, polygons, and a class for each parcel."""
