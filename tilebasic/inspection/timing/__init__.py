"""TIME and TUNE: how fast a kernel is, and which of its alternatives is fastest."""
