# The server, Prometheus, Grafana and an hour of generated traffic. From the repository's root:
#   docker compose -f deploy/compose/compose.yaml up --build
# then open http://localhost:3000.
name: slatewise

x-slatewise: &slatewise
  image: slatewise:0.1.0
  pull_policy: never
  working_dir: /
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Docker hands its proxy settings to every container, and a proxy cannot reach these.
  environment: {no_proxy: "127.0.0.1,slatewise"}
  volumes:
    - ./demo:/demo:ro
    - catalog:/var/lib/slatewise
    - kernels:/var/cache/slatewise

services:
  catalog:
    <<: *slatewise
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    pull_policy: build
    entrypoint: [python3, -m, demo.world]
    command: [/var/lib/slatewise/videos]
    tmpfs: [/tmp]

  slatewise:
    <<: *slatewise
    command: [serve, --config, /demo/config.yaml, --workers, "2"]
    depends_on:
      catalog: {condition: service_completed_successfully}
    ports: ["127.0.0.1:50051:50051"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 3s
      start_period: 5m
    stop_grace_period: 30s

  traffic:
    <<: *slatewise
    entrypoint: [python3, -m, demo.traffic]
    command: ["slatewise:50051", --rate, "50", --seconds, "3600"]
    init: true
    depends_on:
      slatewise: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.7.3
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro

  grafana:
    image: grafana/grafana:12.3.1
    ports: ["127.0.0.1:3000:3000"]
    environment:
      NO_PROXY: prometheus
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/slatewise.json
    volumes:
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/slatewise.json:/etc/grafana/dashboards/slatewise.json:ro

volumes:
  catalog:
  kernels:
