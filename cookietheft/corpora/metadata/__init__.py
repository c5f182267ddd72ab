"""Reading metadata tables, and joining them to transcripts."""
