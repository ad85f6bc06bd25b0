"""Runs that work for another run."""
