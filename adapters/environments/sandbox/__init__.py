"""The bubblewrap sandbox: `bubblewrap` is the environment, `mounts` plans its files, and `gateway` its network."""
