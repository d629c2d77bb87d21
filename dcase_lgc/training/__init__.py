"""From confs to a finished run folder."""
