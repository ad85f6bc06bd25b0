"""The interactive terminal. It shows events and posts inputs, and holds no state of the run."""
