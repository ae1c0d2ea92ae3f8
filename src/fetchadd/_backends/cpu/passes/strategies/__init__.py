"""What can become of an array's atomics. Each strategy knows when it is legal, its cost, its code and its words."""
