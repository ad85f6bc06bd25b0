"""Connections that are made for the model: `addresses` checks where a name leads, and `proxy` serves the sandbox."""
