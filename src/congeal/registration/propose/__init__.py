"""Starting points for the refiner: cross-correlation, keypoints and a network."""
