"""Times fetchadd beside its peers. Run `python -m benchmarks` on a quiet machine."""
