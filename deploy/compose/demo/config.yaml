catalogs:
  videos: {path: /var/lib/slatewise/videos}
policies:
  default: {catalog: videos, relevance_weight: 0.7, intent_attribute: genre}
  control: {catalog: videos, relevance_weight: 1, intent_attribute: genre}
  calibrated: {catalog: videos, strategy: calibrated, relevance_weight: 0.9, intent_attribute: genre}
  carousel:
    catalog: videos
    strategy: dpp
    relevance_weight: 0.9
    filters:
      - {attribute: minutes, at_most: 54}
    caps:
      - {attribute: creator, max_count: 1, window: 3}
      - {attribute: genre, max_count: 9, soft: true}
    quotas:
      - {attribute: genre, value: documentary, min_count: 1}
experiments:
  home:
    salt: demo
    arms:
      - {policy: default, weight: 5}
      - {policy: calibrated, weight: 3}
      - {policy: control, weight: 2}
