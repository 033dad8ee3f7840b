"""The layers of feed-forward networks."""
