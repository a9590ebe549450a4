"""From bytes to a table, and from a table or arrays to predictions."""
