"""Where logs and their large payloads are kept."""
