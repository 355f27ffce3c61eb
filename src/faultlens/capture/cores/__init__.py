"""Core files, from this machine or another: find them, unpack them, and read them."""
