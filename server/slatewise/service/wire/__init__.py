"""Protobuf messages to and from the engine's types."""
