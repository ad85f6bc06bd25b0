"""The user interface: the commands, the terminal, the inspector and the editor protocol."""
