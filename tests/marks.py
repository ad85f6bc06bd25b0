import pytest


def slow(*values):
    """Parameters that are tried only with --slow."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]
