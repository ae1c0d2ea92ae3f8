"""The race checker: the interpreter, watched."""
