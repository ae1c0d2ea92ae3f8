"""The library. Its kernels use only the public language, and get their speed from the compiler."""
