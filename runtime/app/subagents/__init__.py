"""Subagents: `delegate` is the tool that runs them, and `terms` derives their settings, budgets and results."""
