"""`runtime web`: the runs in a browser. It holds no run: it reads their logs, and posts to their sockets."""
