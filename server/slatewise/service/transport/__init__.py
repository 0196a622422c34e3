"""The loop that takes gRPC calls, decides when each runs, and sends the answers."""
