"""The gRPC transport: the server, its interceptor and its health checks."""
