"""Subagents: `delegate` is the tool that runs them, and `inheritance` derives their settings, budgets and results."""
