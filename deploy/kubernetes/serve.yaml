# Replicas of `lazaret serve` on one PostgreSQL. docs/install.md makes the secret that they need.
apiVersion: v1
kind: ConfigMap
metadata:
  name: lazaret
data:
  lazaret.toml: |
    [brokers.prod]
    url = "${file:/run/secrets/lazaret/broker}"
    # capture = ["orders.dlq"]

    [console]
    public_url = "http://localhost:9672"   # for `kubectl port-forward`; with an ingress, its URL
    hosts = ["lazaret"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lazaret
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: lazaret }
  template:
    metadata:
      labels: { app.kubernetes.io/name: lazaret }
    spec:
      automountServiceAccountToken: false
      # A service called lazaret would fill the environment with LAZARET_ variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 9672
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: lazaret }
      containers:
        - name: lazaret
          image: registry.example.com/lazaret:0.1.0
          args: ["serve", "--yes", "--listen", "0.0.0.0:9672", "--log-format", "json"]
          env:
            - { name: LAZARET_CONFIG, value: /etc/lazaret/lazaret.toml }
            - name: LAZARET_VAULT
              valueFrom:
                secretKeyRef: { name: lazaret, key: vault }
          ports:
            - { name: http, containerPort: 9672 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/lazaret, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/lazaret, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: lazaret } }
        - { name: secrets, secret: { secretName: lazaret } }
        - { name: scratch, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: lazaret
spec:
  selector: { app.kubernetes.io/name: lazaret }
  ports:
    - { name: http, port: 9672, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lazaret
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: lazaret }
