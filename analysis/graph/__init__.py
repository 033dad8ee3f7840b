"""What the analyses share: a model's operators as stored and as prepared, and a way to run it."""
