"""The work that the holder of a lease does. Each module is one kind of pass."""
