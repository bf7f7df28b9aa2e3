# One pipeline, in two copies that share its partitions. It needs no volume: positions and state are
# in the catalog and in Kafka. First push the image of deploy/Dockerfile, and make the secret:
#   kubectl create secret generic tailrace-shop --from-literal=PGPASSWORD=... \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
apiVersion: v1
kind: ConfigMap
metadata:
  name: tailrace-shop
data:
  shop.toml: |
    name = "shop"

    [kafka]
    brokers = "kafka:9092"

    [lake]
    catalog = "postgres:host=postgres dbname=lake user=tailrace"
    data = "s3://lake/shop/"

    [source.orders]
    topic = "orders"

    [sink.orders]
    from = "orders"
    table = "orders"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tailrace-shop
spec:
  replicas: 2
  selector:
    matchLabels: { app: tailrace-shop }
  template:
    metadata:
      labels: { app: tailrace-shop }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # SIGTERM commits first. A kill after this long loses nothing.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tailrace
          image: tailrace
          args: ["run", "/etc/tailrace/shop.toml", "--threads", "2", "--http", "0.0.0.0:9464", "--log-format", "json"]
          envFrom:
            - secretRef: { name: tailrace-shop }
          ports:
            - { name: http, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          # Tailrace reads the memory limit from the cgroup.
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: pipeline, mountPath: /etc/tailrace, readOnly: true }
      volumes:
        - name: pipeline
          configMap: { name: tailrace-shop }
