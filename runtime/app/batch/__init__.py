"""Many runs from one file of tasks.

`tasks` reads the file, `jobs` gives each task a run id and a workspace, `work` runs one job, `patches` extracts its
SWE-bench patch, and `results` writes the output folder. `runner` tracks the jobs wherever they run, `scheduler` runs
them in this process, and `totals` applies the limits that they share.
"""
