"""Hooks: the user's commands and functions, called with Claude Code's contract."""
