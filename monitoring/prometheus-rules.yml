# For a Prometheus that scrapes `lazaret serve` as the job `lazaret`.
# If Lazaret also delivers to Alertmanager itself, leave out the second group, or each alert comes twice.
groups:
  - name: lazaret-itself
    rules:
      - alert: LazaretDown
        expr: up{job="lazaret"} == 0 or absent(up{job="lazaret"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Lazaret cannot be scraped, so nothing watches for poison messages
      - alert: LazaretDeliveryFailing
        expr: |
          increase(lazaret_delivery_requests_total{outcome="failed"}[5m]) > 0
            unless ignoring (outcome) increase(lazaret_delivery_requests_total{outcome="delivered"}[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Receiver {{ $labels.receiver }} is not getting Lazaret's alerts
      - alert: LazaretCaptureStopped
        expr: lazaret_capture_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} on {{ $labels.broker }} is not being captured"
      - alert: LazaretBrokerAlarm
        expr: lazaret_broker_alarms > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.broker }} has a memory or disk alarm, and blocks its publishers"
      - alert: LazaretStoreFilling
        expr: lazaret_broker_store_used_ratio > 0.9 or lazaret_broker_store_full_seconds < 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The store of {{ $labels.broker }} is nearly full, or will be within the hour
  - name: lazaret-alerts
    rules:
      # The labels `alert` and `severity` are Lazaret's own.
      - alert: LazaretAlert
        expr: lazaret_alert_firing{silenced="false"} == 1
        annotations:
          summary: "{{ $labels.alert }} on {{ or $labels.queue $labels.broker }}"
          description: "`lazaret alerts` has the details and `lazaret diagnose` the likely cause."
