"""An open run: `opening` starts or resumes it, and `session` wires it, with a `workspace` or `bare`."""
