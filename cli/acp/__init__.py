"""The Agent Client Protocol: runs, as an editor sees them. A bare `acp` in these modules is the SDK."""
