"""Connections. `clients` makes those to models and MCP servers; the rest are made for the model, and checked."""
