"""Text: documents as word counts, and sentences with their trees."""
