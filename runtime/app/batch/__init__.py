"""Many runs from one file of tasks.

`tasks` reads the file, `jobs` gives each task its run and its place, `work` carries one out, and `results` keeps what
came of them. A `roster` accounts for them all; the `scheduler` is the one that runs them in this process, with every
request passing one `gate`.
"""
