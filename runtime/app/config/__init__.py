"""Settings: `sources` reads them as `layers`, `load` stacks those, and `check` validates the result.

`project` reads a project's files, and `trust` limits what they may set. `edit` changes the user's files. `claude` and
`mini` translate other programs' configs.
"""
