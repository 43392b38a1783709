# A consumer with the guard beside it. Copy the init container into your own deployment.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-consumer
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: orders-consumer }
  template:
    metadata:
      labels: { app.kubernetes.io/name: orders-consumer }
    spec:
      terminationGracePeriodSeconds: 60
      initContainers:
        - name: guard
          image: registry.example.com/lazaret:0.1.0
          # This makes it a sidecar, which starts before the consumer and stops after it.
          restartPolicy: Always
          args: ["guard", "--listen", "127.0.0.1:5672", "--metrics", "0.0.0.0:9673"]
          env:
            - name: LAZARET_BROKER
              valueFrom:
                secretKeyRef: { name: lazaret-guard, key: broker }
          ports:
            - { name: guard-metrics, containerPort: 9673 }
          startupProbe:
            httpGet: { path: /healthz, port: guard-metrics }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: guard-metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 50m, memory: 64Mi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      containers:
        - name: consumer
          image: registry.example.com/orders-consumer:1
          env:
            # The consumer keeps its own login, and connects here instead of to the broker.
            - { name: RABBITMQ_HOST, value: 127.0.0.1 }
