"""Other libraries' kernels, for lowp's to stand beside."""
