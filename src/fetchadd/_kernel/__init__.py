"""The `@kernel` decorator, and the object that it returns."""
