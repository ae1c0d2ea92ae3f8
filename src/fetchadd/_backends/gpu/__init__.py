"""What CUDA, HIP and OpenCL share: passes, schedules and queues."""
