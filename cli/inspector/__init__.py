"""`runtime inspect`: the time-travel debugger."""
