"""The litellm transport: `client` makes each call through `sidecar`, which starts `server` in its own process."""
