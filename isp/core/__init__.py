"""Value types and array conventions that every other package builds on."""
