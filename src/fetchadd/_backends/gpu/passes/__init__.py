"""Passes for devices that run work-groups themselves. NVIDIA, AMD and SPIR-V share all of them."""
