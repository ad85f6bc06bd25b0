"""Many runs from one file of tasks.

`entries` and `tasks` read the file, and `jobs` gives each try of a task a run id and a folder, which `workspaces`
creates. `work` runs one job, `patches` extracts its patch, and `results` writes the output folder. `evaluation` holds
the variants, checks them against the folder's `manifest`, and has `scorers` judge each run. `runner` tracks the jobs
wherever they run, `scheduler` runs them in this process, and `gate` holds their requests to the `totals` they share.
"""
