"""What kernels call. These are typed, documented signatures; the front end gives them their meaning."""
