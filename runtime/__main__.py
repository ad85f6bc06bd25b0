"""`python -m runtime`."""

import sys

if not sys.flags.safe_path:
    del sys.path[0]  # the workspace, whose files must not stand in for the libraries that are imported later

from runtime.cli.app import main

main()
