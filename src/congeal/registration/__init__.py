"""Registering one image to another, or a sequence to one reference. Every front end calls `pipeline.py`."""
