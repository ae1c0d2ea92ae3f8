"""The processor: strategies and vector lanes, the scheduler that picks them, and the thread pool."""
