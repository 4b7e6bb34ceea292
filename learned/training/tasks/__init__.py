"""Training tasks: the loss and the validation of each family of models."""
