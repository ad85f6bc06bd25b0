"""Files that also run as programs, in the sandbox or after the runtime has died. They use only the standard library."""
