"""Policies are pure functions. To use these: -c policy.confirm=careful:confirm -c policy.exit=careful:exit"""

from runtime import Case, Progress, Ruling, Verdict, confirm_policy, exit_policy


def confirm(case: Case) -> Verdict:
    """As the built-in policy, but whatever mentions the migrations asks, even in yolo mode."""
    verdict = confirm_policy(case)
    if verdict.decision != "deny" and "migrations" in str(case.action.arguments):
        return Verdict("ask", "migrations", "it mentions the migrations")
    return verdict


def exit(progress: Progress) -> Ruling:
    """As the built-in policy, but it tells the model when the steps are running out."""
    ruling, left = exit_policy(progress), progress.config.step_limit - progress.steps
    if ruling.decision == "continue" and progress.steps and left == 3:
        return Ruling("warn", "Three steps are left. Finish, and say what is undone.")
    return ruling
