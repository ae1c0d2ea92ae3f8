"""One folder for each kind of device, with its passes, code generation and driver."""
