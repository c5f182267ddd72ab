"""One reader for each transcript format. `transcripts/read.py` selects the reader."""
