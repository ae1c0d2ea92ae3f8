"""Arrays of every library as views of memory. Only the adapters here name a library."""
