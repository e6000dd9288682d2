# Keeps rankscope's history beyond one coordinator: profiles in Pyroscope, and metrics and markers
# in ClickHouse. It needs the Collector's contrib build:
#
#   otelcol-contrib --config otel-collector.yaml --feature-gates=service.profilesSupport
#   rankscope coordinator --otlp http://localhost:4318
#
# Neither exporter queues or retries. A failure goes back to the coordinator as a 503, and the data
# waits in its store, which outlasts a restart of the Collector as a queue in memory would not.

receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:OTLP_LISTEN:-localhost:4318}

exporters:
  otlp_http/pyroscope:
    endpoint: ${env:PYROSCOPE_URL:-http://localhost:4040}
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false
  clickhouse:
    endpoint: ${env:CLICKHOUSE_URL:-tcp://localhost:9000}
    username: ${env:CLICKHOUSE_USER:-default}
    password: ${env:CLICKHOUSE_PASSWORD:-}
    database: rankscope
    ttl: 2160h
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false

service:
  pipelines:
    profiles:
      receivers: [otlp]
      exporters: [otlp_http/pyroscope]
    metrics:
      receivers: [otlp]
      exporters: [clickhouse]
    logs:
      receivers: [otlp]
      exporters: [clickhouse]
