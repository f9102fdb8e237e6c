"""Internal: the loop IR, which primitives lower to and every back end generates code from."""
