"""The models that users call, which wrap the networks."""
