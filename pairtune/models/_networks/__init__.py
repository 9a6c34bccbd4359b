"""What computes: the packed encoder with its kernels, and the stock model."""
