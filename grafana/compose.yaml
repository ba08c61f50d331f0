# docker compose -f grafana/compose.yaml up
# For trying things out: Grafana has no login, so every port is on loopback.
name: feedback-middleware
services:
  # Grafana, Prometheus and Tempo behind an OpenTelemetry Collector.
  lgtm:
    image: grafana/otel-lgtm:0.31.0
    environment:
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318 # the Collector copies traces there
    ports:
      - 127.0.0.1:4318:4318 # OTLP over HTTP
      - 127.0.0.1:4317:4317 # OTLP over gRPC
      - 127.0.0.1:3000:3000 # Grafana
      - 127.0.0.1:9090:9090 # Prometheus; alerts are at /alerts
    volumes:
      - ./prometheus.yaml:/otel-lgtm/prometheus.yaml:ro
      - ./alerts.yaml:/otel-lgtm/alerts.yaml:ro
      - ./dashboard.json:/otel-lgtm/feedback-middleware/dashboard.json:ro
      - ./provisioning.yaml:/otel-lgtm/grafana/conf/provisioning/dashboards/feedback-middleware.yaml:ro
    depends_on: [jaeger]

  jaeger:
    image: jaegertracing/jaeger:2.20.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0 # inside its container, so that the Collector reaches it
    ports:
      - 127.0.0.1:16686:16686
