"""Keeping withdrawn participants and excluded transcripts out of every corpus of a study."""
