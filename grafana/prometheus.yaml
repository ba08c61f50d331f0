# Replaces the image's own file, so it repeats what OTLP ingestion needs.
global:
  evaluation_interval: 15s
rule_files:
  - alerts.yaml
otlp:
  keep_identifying_resource_attributes: true
storage:
  tsdb:
    out_of_order_time_window: 10m
