"""Deciding whether an estimate is right: the evidence, and the one gate that accepts or rejects."""
