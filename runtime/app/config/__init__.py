"""Settings: `sources` reads them as `layers`, `load` stacks those, and `check` validates the result.

`trust` limits what a project may set, `edit` changes the user's files, and `mini` translates mini-swe-agent's configs.
"""
