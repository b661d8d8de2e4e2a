"""How kernels are compiled and vectorised, and those that several layers share."""
