"""A collection's common shape, into which each image is bent once it is in the common pose."""
