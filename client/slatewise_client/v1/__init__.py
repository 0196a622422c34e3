"""Generated from protos/slatewise/v1/rerank.proto by `make stubs`."""
