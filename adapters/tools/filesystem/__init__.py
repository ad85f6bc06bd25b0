"""The tools that read, edit and search files (`files`, `patches`, `search`), and what they are built from."""
