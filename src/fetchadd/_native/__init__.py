"""Functions in LLVM's IR that Python calls as builtins: they read arguments, and run the thread pool."""
