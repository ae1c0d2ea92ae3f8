"""The vocabulary shared by every layer: types, operations, orders, scopes and spaces."""
