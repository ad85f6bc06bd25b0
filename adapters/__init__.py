"""Implementations of the engine's ports: models, environments, tools, logs, snapshots and secrets."""
