"""Group-by: `aggregate`, `factorize` and `unique`."""
