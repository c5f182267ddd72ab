"""Parsing of a transcript file, in any supported format, into timed utterances."""
