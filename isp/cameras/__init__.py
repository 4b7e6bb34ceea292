"""The `Camera` class, shipped and random cameras, and their JSON profiles."""
