"""Many runs from one file of tasks.

`tasks` reads the file, `jobs` gives each task its run and its place, `work` carries one out, and `results` keeps what
came of them. `scheduler` does that for many at once, with every request passing one `gate`.
"""
