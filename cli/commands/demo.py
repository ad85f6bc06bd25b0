"""`runtime demo`: runs the tour."""


def command() -> None:
    """Take the tour. It needs no key and no network."""
    from runtime.cli.tour import tour

    tour()
