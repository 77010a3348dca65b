"""A collection's common shape, to which each image is deformed once it is in the common pose."""
