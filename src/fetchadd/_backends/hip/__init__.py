"""AMD: code objects, and the HIP runtime."""
