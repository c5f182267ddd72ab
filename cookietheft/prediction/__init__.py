"""Saving and loading fitted models, and scoring, explaining and validating them on new transcripts."""
