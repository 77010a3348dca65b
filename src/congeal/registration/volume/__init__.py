"""Motion along Z, between two Z stacks and through a time-lapse of them."""
