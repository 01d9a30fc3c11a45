"""Reading audio, computing features and storing them."""
