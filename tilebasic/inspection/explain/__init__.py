"""EXPLAIN: what the GPU compiler makes of a kernel."""
