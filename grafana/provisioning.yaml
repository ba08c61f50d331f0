apiVersion: 1
providers:
  - name: feedback-middleware
    type: file
    options:
      path: /otel-lgtm/feedback-middleware
