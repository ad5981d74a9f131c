"""Between the API's messages and a bundle's arrays: checks, costs and codecs."""
