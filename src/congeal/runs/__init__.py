"""A folder's worth of work: the output folder, the workers, and one module for each command."""
