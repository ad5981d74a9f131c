"""What every server needs, whatever its service. `invoke` is the core, and `grpc` is its transport."""
