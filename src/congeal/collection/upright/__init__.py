"""The angle encoder that models of version 6 may hold. It is read and run, and no longer trained."""
