"""The way in: the public models, and the functions that build and load them."""
