"""The fitted distribution of the response, and what follows from it."""
