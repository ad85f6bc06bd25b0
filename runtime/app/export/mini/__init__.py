"""mini-swe-agent's trajectories: a run as one, and one as a run."""

from runtime.app.export.mini.exporting import export

__all__ = ["export"]
