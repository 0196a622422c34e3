catalogs:
  items: {path: /var/lib/slatewise/items}
policies:
  default: {relevance_weight: 0.6, min_relevance_retained: 0.97, catalog: items}
  control: {relevance_weight: 1, catalog: items}
experiments:
  home:
    salt: first
    arms:
      - {policy: default, weight: 9}
      - {policy: control, weight: 1}
# The container's memory limit is worked out from these: see Sizing in docs/deployment.md.
limits:
  max_message_bytes: 8388608
  max_memory_bytes: 268435456
