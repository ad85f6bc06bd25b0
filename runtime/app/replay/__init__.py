"""Drives today's agent from a recording, and compares what it does with what was recorded."""
