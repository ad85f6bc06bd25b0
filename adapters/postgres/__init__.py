"""The cluster's stores: logs, blobs and snapshots in PostgreSQL, written under a lease."""
