"""Poses of many kinds of subject at any angle, learned from a set that is roughly upright."""
