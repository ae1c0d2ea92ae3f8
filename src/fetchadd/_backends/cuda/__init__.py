"""NVIDIA: PTX, and the driver API."""
