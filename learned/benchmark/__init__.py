"""Training and scoring several models under one budget."""
