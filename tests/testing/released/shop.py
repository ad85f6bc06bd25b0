from runtime import Verdict, tool


@tool(kind="execute")
def refund(cents: int, why: str = "broken", notify: bool = False) -> str:
    """Pay money back."""
    return f"Refunded {cents}."


def confirm(case):
    return Verdict("ask" if case.action.arguments.get("cents", 0) > 100 else "allow", "amount")
