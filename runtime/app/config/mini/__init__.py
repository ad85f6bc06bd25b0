"""mini-swe-agent's settings, in ours."""
