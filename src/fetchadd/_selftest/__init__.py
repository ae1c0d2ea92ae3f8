"""The conformance suite, which `fetchadd selftest` and the project's tests run on every device."""
