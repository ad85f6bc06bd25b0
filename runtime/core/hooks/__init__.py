"""Hooks in the core: which are due (`gate`), which match (`matching`, `conditions`), and what they see (`tools`)."""
