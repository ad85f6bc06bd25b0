"""What a trajectory says that no event can hold. An import keeps it in its first event, to be exported again."""

from typing import Any

from msgspec import Struct


class Origin(Struct, omit_defaults=True):
    """What a trajectory says that no event can hold. An import keeps it in its first event, to be exported again."""

    events: int = 0
    """How many events the import made."""
    unrecorded: list[int] = []
    """The actions that had no message."""
    typed: dict[int, str] = {}
    """For each command of the user's, the message that told of it."""
    info: dict[str, Any] = {}
    exit: dict[str, Any] | None = None
    rest: dict[str, Any] = {}
    """The other top-level keys, such as `instance_id`."""

    def keep(self, document: dict[str, Any]) -> None:
        """Copies the file's metadata and exit message. A submission is left out, since the events hold it."""
        self.info = {key: value for key, value in document.get("info", {}).items() if key != "submission"}
        self.rest = {key: document[key] for key in document if key not in ("info", "messages", "trajectory_format")}
        for last in document["messages"][-1:]:
            if last.get("role") == "exit" and (last.get("extra") or {}).get("exit_status") != "Submitted":
                self.exit = last
