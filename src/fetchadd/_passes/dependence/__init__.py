"""The dependence analysis: which work-items may touch the same element.

`analysis.Dependences` answers. It runs the kernel once with symbols for values (`trace`), writes what is known of each
access as linear constraints (`constraints`), and looks for a contradiction in two work-items meeting (`elimination`).
A proof may rest on the launch's sizes and integer arguments. It then leaves conditions, which later launches test.
"""
