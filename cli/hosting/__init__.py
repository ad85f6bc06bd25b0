"""The process around an open run: it picks the front end, and lets the run leave its terminal or be joined."""
