"""Images in memory: pictures, masks, filters and pyramids. Nothing here uses the disk."""
