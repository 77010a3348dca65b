"""Every copy of a part in a scene, by the directions of its edges (shape-based matching; Steger, 2001)."""
