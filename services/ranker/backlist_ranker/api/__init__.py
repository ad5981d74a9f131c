"""The ranker's calls: requests in, responses out."""
