"""TRACE: what each block reads and writes, and what that costs."""
