"""Internal: the loop and branch primitives. Their rules transform their bodies."""
