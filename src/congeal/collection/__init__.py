"""Learning a collection's common pose, and aligning images with it. See docs/how-it-works.md."""
