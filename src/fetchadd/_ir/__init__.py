"""The typed, structured intermediate representation that every back end starts from."""
