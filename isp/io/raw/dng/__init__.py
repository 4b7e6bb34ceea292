"""DNG tags, opcodes and writing."""
