"""Vector maths and fused loops: the only package that imports Numba."""
