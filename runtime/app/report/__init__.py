"""Compares a batch's variants: `summary` computes a `Report` with `estimates`, and `tables` and `page` show it."""
