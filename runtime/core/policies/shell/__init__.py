"""Static analysis of shell lines, for the confirm policy."""
