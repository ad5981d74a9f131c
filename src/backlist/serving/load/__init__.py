"""How a worker shares its core and its memory between calls: admission control, batching and upload slots."""
