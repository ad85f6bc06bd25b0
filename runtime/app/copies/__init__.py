"""Work in copies of a checkout: worktrees, the attempts of a best of N, and the merge that brings their work back.

`worktrees` creates a worktree, `work` measures what was done in any copy, and `merge` applies that with `three_way`.
`best_of` runs the attempts, `confinement` sets each apart, and `attempts` reads their outcomes, which `audit` checks.
"""
