"""A recorded run done again: its decisions offline, or its actions in a scratch copy."""
