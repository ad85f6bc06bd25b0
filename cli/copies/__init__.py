"""The terminal side of worktrees, merges and a best of N."""
