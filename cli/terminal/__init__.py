"""The interactive terminal. It draws updates and posts inputs, and holds no state of the run."""
