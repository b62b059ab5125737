"""The `tileir` device: our IR to NVIDIA's Tile IR, which `tileiras` compiles."""
