"""Everything that happens at launch: arguments, caches, thread pool and drivers."""
