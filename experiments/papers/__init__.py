"""The tables and figures of both papers, one command each. docs/papers.md has the results."""
