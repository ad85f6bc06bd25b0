"""Settings: their layers, their checks, and who may set what."""
