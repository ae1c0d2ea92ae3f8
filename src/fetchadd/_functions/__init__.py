"""Functions of Python, NumPy and SciPy, written in the kernel language.

To add one, write it in a file here and name what it stands for with `@provides`. It then runs on every device, has a
gradient, and is listed in the manual. The code here differs from a user's in three ways:

- An error points at the user's line.
- A loop of up to four rounds is spelt out.
- An index that is not a constant is trusted to be in range, and cannot count from the end.
"""
