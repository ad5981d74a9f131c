"""What a method is, and the loop and the machinery that fit one. It needs neither Ray, FAISS nor DuckDB."""
