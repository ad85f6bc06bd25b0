"""Moves a worktree's merge base on when git has brought its branch and the checkout together.

After `git merge main` or `git rebase main` in the worktree, or `git merge worktree-NAME` in the checkout, both have
those commits. From the old base they would count as changes of the run's: a conflict that was resolved would come
back, and so would what the user has reverted since.
"""

from msgspec.structs import replace

from runtime.adapters.copies import Copy
from runtime.adapters.git import GitFailed, split
from runtime.adapters.snapshots.store import Change, GitStore, Version
from runtime.app.copies.repository import checked_out, head, user_git
from runtime.app.travel.changes import applied
from runtime.schemas.config import SnapshotsConfig


async def with_common_commits(store: GitStore, copy: Copy, limits: SnapshotsConfig) -> Copy:
    """Returns the record with a base that includes the newest commit which the worktree and the checkout share."""
    if (common := await _newer_common_commit(copy)) is None:
        return copy
    paths = set(split(await user_git(copy.origin, "diff-tree", "-r", "-z", "--name-only", copy.commit, common)))
    tagged = split(await user_git(copy.folder, "ls-files", "-z", "-t"))
    paths -= {record[2:] for record in tagged if record[0] == "S"}  # a sparse worktree lacks these, but deleted none
    base, versions = await store.files(copy.base), dict[str, Version | None]()
    async with store.writing():
        old, new = [
            await checked_out(store, copy.origin, commit, paths, limits.max_file_bytes)
            for commit in (copy.commit, common)
        ]
        for path in old.keys() | new.keys():
            change = Change(old.get(path), new.get(path))
            # An earlier merge may have moved the base past the old commit.
            kept = await applied(store, change, base.get(path)) if base.get(path) not in change else None
            versions[path] = kept or change.new
        return replace(copy, base=await store.kept_with(copy.snapshot_owner, copy.base, versions), commit=common)


async def _newer_common_commit(copy: Copy) -> str | None:
    """Returns git's merge base, unless the copy's base has it already, as when the checkout is on an older branch."""
    if not (copy.branch and copy.commit):
        return None
    try:
        common = (await user_git(copy.origin, "merge-base", "HEAD", await head(copy.folder))).decode().strip()
        return common if await user_git(copy.origin, "rev-list", "-1", common, f"^{copy.commit}") else None
    except GitFailed:  # the two share no history, or one is gone
        return None
