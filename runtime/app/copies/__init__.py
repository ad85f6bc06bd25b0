"""Work in copies of a checkout: worktrees, the attempts of a best of N, and the merge that brings their work back."""
