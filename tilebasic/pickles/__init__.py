"""What a pickled kernel holds."""
