"""Reads a model's reply: how it ended, and the actions that it proposes. `dialect.parse` is the way in."""
