"""Parses and checks the API's messages, estimates their cost, and converts them to and from a bundle's arrays."""
