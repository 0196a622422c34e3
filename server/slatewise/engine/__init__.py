"""Arrays in, slate out. The engine knows nothing of protobuf, gRPC, Prometheus or files."""
