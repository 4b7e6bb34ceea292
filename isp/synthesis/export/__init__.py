"""Resumable bulk export of synthesized samples."""
