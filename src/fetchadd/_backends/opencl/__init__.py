"""Devices that take SPIR-V, through OpenCL or SYCL."""
