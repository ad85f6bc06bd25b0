"""Copies of the workspace at each step."""
