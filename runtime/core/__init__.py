"""The agent, as pure functions over the log: no I/O, clock, randomness or async."""
