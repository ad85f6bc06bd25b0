"""Bundles: a run with its subagents, images, stored outputs and every step's files, as one zip file."""
