"""How models compete, for each kind of data."""
