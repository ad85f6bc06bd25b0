"""Time travel over stored runs: fork, rewind, diff, blame, bisect and what-if replay."""
