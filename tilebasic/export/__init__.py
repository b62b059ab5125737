"""EXPORT: a kernel and its launcher as a C header and an object file."""
