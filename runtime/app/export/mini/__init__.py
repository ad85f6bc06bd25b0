"""mini-swe-agent's trajectories: `exporting` writes a run as one, and `importing` makes a run of one.

`shapes` has the file's schema, `trajectory` parses its messages, and `templates` vets its templates.
"""
