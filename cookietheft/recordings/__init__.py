"""Local transcription of recordings into CHAT transcripts, and forced alignment."""
