"""The async loop, and the ports that adapters implement."""
