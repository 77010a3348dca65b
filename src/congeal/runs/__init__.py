"""Running a command on many files: the output folder, the workers, and one module for each command."""
