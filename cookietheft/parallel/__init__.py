"""Parallel text: reading aligned lines, joining them into chunks, and embedding the chunks into shards."""
