"""`--method rate`: poses of many kinds of subject, learned from a set that is mostly upright."""
