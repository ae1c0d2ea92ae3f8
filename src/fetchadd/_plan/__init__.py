"""Traces a call into a plan, keeps the plans, and runs them."""
