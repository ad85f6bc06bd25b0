"""Hooks in the core: which are due (`gate`), which match (`matching`), and how they see an action (`tools`)."""
