"""One reader and at most one writer for each file format. `table.py` lists them."""
