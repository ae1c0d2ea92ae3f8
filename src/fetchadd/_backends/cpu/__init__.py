"""The processor: strategies and vector lanes, the planner that picks them, and the thread pool."""
