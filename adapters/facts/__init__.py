"""Fact providers: they read from the disk what the pure confirm policy needs for a verdict."""
