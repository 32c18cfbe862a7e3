"""From bytes to arrays and tables, each format once."""
