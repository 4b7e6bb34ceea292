"""Data modules, and the datasets that produce their batches."""
