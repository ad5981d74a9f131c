"""The second and third stages: each candidate's relevance, then its novelty."""
