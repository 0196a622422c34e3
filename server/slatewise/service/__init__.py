"""The gRPC server: admit a call, decode it, run the engine, encode the slate, count it."""
