"""`runtime batch`, as a person sees it: checks before the start, the live table, and the summary."""
