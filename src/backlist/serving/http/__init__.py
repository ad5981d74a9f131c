"""The HTTP transport: the same calls in JSON, their OpenAPI description, and a page to try them."""
