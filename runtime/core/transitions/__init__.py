"""What `reduce` does with each event, by subject. Like the reducer's, their meaning is frozen with the log format."""

from runtime.errors import IllegalEvent


def require(holds: bool, otherwise: str) -> None:
    """Raises `IllegalEvent` unless the condition holds."""
    if not holds:
        raise IllegalEvent(otherwise)
