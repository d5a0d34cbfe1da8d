# docker compose up                                    the examples, on port 8000 and gRPC on 8001
# MODELS=./my-models docker compose up                 a folder of model folders
# MODELS=./ocr/export MODEL_NAME=ocr docker compose up one model's folder
#
# --profile replicas     more servers, and a proxy in front of all of them on port 8080
# --profile monitoring   Prometheus on port 9090 and Grafana on port 3000
# --profile load         a load test through the proxy
#
# These variables and any JITSERVE_* setting can go into .env. See docs/reference/deployment.md.
name: jitserve

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging:
    driver: local # It rotates.

x-jitserve: &jitserve
  <<: *confined
  build: .
  env_file:
    - path: .env
      required: false

x-server: &server
  <<: *jitserve
  environment:
    JITSERVE_PORT: "8000"
    JITSERVE_GRPC_PORT: "8001"
    JITSERVE_DRAIN_DELAY: "3" # The proxy notices within about a second.
    # From the shell too, not only from .env. If one is set but empty, the server does not start.
    JITSERVE_API_KEYS:
    JITSERVE_ADMIN_KEYS:
    JITSERVE_API_KEYS_FILE:
    JITSERVE_ADMIN_KEYS_FILE:
  stop_grace_period: 30s # More than the drain delay, JITSERVE_GRACE (20 s) and a last second.
  volumes:
    - type: bind
      source: ${MODELS:-./models}
      target: /models${MODEL_NAME:+/${MODEL_NAME}}
      read_only: true
      bind:
        create_host_path: false # A mistyped folder is an error, not an empty one.
    - compile-cache:/var/cache/jitserve # Shared, so the servers hold one copy of the weights.
  networks:
    default:
      aliases: [servers] # The proxy and Prometheus find every server under this name.

services:
  jitserve:
    <<: *server
    ports:
      - "${BIND:-127.0.0.1}:${PORT:-8000}:8000"
      - "${BIND:-127.0.0.1}:${GRPC_PORT:-8001}:8001"

  replica:
    <<: *server
    profiles: [replicas, load]
    deploy:
      replicas: ${EXTRA_REPLICAS:-1}

  proxy:
    <<: *confined
    profiles: [replicas, load]
    image: haproxy:3.2-alpine
    volumes: ["./deploy/proxy:/usr/local/etc/haproxy:ro"]
    ports: ["${BIND:-127.0.0.1}:${PROXY_PORT:-8080}:8080"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:8080/v2/health/ready"]
      interval: 2s
      start_period: 5m

  # Neither of these two asks for a password, so BIND does not open them.
  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus-data:/prometheus
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]

  grafana:
    <<: *confined
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/jitserve.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/jitserve.yml:ro
      - ./deploy/grafana/dashboard-provider.yml:/etc/grafana/provisioning/dashboards/jitserve.yml:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-data:/var/lib/grafana
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]

  bench:
    <<: *jitserve
    profiles: [load]
    command: [bench, "http://proxy:8080", "${MODEL_NAME:-digits}", --max-error-rate, "0"]
    restart: "no"
    healthcheck:
      disable: true
    depends_on:
      jitserve: {condition: service_healthy}
      replica: {condition: service_healthy}
      proxy: {condition: service_healthy}

volumes:
  compile-cache:
  prometheus-data:
  grafana-data:
