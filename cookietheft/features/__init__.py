"""Features computed from transcripts before any model is fitted: embeddings, translations and speech measures."""
