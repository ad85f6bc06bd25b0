"""The front end of `runtime batch`: checks before the start, the live table, and the summary."""
