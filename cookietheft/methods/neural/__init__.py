"""Components shared by all neural classifiers."""
