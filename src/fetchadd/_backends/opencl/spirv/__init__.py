"""The SPIR-V back end. It writes the module itself: LLVM's loses atomic loads, storage classes and NaN."""
