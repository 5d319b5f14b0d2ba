"""Linear-Gaussian models: state spaces and autoregression."""
