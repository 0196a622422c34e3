catalogs:
  items: {redis: "redis://slatewise-redis:6379"}
policies:
  default: {relevance_weight: 0.7, catalog: items}
# The container's memory limit is worked out from these: see Sizing in docs/deployment.md.
limits:
  max_message_bytes: 8388608
  max_memory_bytes: 268435456
