# Check an edit with `slatewise config check` before applying it.
policies:
  default: {relevance_weight: 0.7}
# The container's memory limit is worked out from these: see Sizing in docs/deployment.md.
limits:
  max_message_bytes: 8388608
  max_memory_bytes: 268435456
