"""Runs on a fleet of workers. Temporal assigns each run to a worker, and Postgres holds all of its state.

`orders` is what a worker is asked to do, `queue` submits that to Temporal, and `worker` executes it. `workspace` stores
a run's files, and `budget` a batch's totals. `dispatcher` submits a batch, `client` drives one run, and `local` starts
the servers on this machine. The stores and leases are in `adapters.postgres`.
"""
