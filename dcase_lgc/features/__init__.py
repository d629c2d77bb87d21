"""What a network reads: the front end, and the cache of its output."""
