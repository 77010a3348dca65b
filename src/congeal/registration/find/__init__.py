"""Find every copy of a part in a scene by its edge directions (shape-based matching; Steger, 2001)."""
