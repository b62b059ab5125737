"""What the cpu and gpu compilers share."""
