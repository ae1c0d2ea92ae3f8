"""Devices that a driver runs: what they share, and one module for each driver."""
