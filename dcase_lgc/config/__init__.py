"""The typed conf schema, and how conf files merge into it."""
