"""A private Ray cluster, or a connection to the user's."""
