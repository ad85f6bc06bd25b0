"""`runtime demo`: runs the tour."""


def command() -> None:
    """Take the tour. It needs no key and no network."""
    from runtime.cli.onboarding.tour import tour

    tour()
