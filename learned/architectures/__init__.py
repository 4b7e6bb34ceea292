"""Network architectures.

Saved models depend on the constructor parameters of the registered networks, and on the names of
all module attributes that hold parameters or buffers. Renaming either breaks those files.
"""
