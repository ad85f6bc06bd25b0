"""Events, config and messages: msgspec structs, and no behaviour."""
