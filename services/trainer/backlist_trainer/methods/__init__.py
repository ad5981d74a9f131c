"""The fitting half of each method. It needs torch, NumPy and numba, and neither Ray, FAISS nor DuckDB."""
