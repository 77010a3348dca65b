"""What changed between two pictures of one scene, once everything that is not change is discounted."""
