"""The definition of the IR: it is executed directly, and every back end is tested against this."""
