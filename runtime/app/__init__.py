"""The application layer: opens runs, wires their adapters, and works on stored ones."""
