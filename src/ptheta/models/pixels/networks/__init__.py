"""The networks of images. Tensors are (n, height, width, channels), from -1 to 1."""
