"""Time travel over stored runs: fork, rewind, diff, blame, bisect, replay and rerun."""
