"""The front end, the networks and their speed-ups."""
