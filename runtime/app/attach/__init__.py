"""Reaches a run that another process has open: `server` listens beside its log, and `client` connects."""
