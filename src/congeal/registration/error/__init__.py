"""The error of a map, measured on the images that it aligns."""
