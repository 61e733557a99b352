"""What a model is: its parts, its rows and its coordinates."""
