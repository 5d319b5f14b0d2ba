"""Models of p(x, y) that predict y."""
