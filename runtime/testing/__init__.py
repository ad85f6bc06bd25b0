"""Hypothesis strategies, the simulator and the pytest plugin."""
