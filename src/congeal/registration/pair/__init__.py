"""Registering two images in memory: propose starting points, refine them, and verify the best."""
