"""What the PyTorch drop-ins are built from."""
