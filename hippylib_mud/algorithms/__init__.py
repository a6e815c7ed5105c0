"""Newton-CG, Lanczos, the informed subspace and the checks of derivatives."""
