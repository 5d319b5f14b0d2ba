"""Images: their files, their attributes and the statistics of their pixels."""
