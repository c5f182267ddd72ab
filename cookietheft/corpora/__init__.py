"""Corpus loading: layouts, metadata tables, speakers and labels."""
