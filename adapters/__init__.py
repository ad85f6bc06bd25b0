"""Everything that touches the world: models, environments, tools, logs and config."""
