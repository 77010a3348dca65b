"""Transforms and the one pixel warp, in the coordinates of docs/conventions.md."""
