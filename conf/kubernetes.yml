# An application with mcring as its sidecar, over a memcached StatefulSet, in the namespace `default`.
# The sidecars agree through the memcached servers, so they need nothing else.
# Replace the two registry.example images. Needs Kubernetes 1.29 or later.
apiVersion: v1
kind: Service
metadata:
  name: memcached
spec:
  clusterIP: None # headless, so the name has one address for each pod
  # A pod that fails a probe keeps its keys. Those whose writes it misses are deleted there.
  publishNotReadyAddresses: true
  selector: {app: memcached}
  ports:
    - {name: memcached, port: 11211}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: memcached
spec:
  serviceName: memcached
  replicas: 3
  selector:
    matchLabels: {app: memcached}
  template:
    metadata:
      labels: {app: memcached}
    spec:
      containers:
        - name: memcached
          image: memcached:1.6.45
          args: [-m, "1024"]
          readinessProbe:
            tcpSocket: {port: 11211}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mcring
data:
  mcring.ini: |
    [proxy]
    listen = 127.0.0.1:11211
    # Probes and Prometheus come from outside the pod. Keys, clients and reloads are for inside it.
    admin = 0.0.0.0:9150
    threads = 1
    memory_limit = 256M
    state_dir = /var/lib/mcring

    [pool main]
    # The final dot keeps the search domains out of the lookup.
    discover = memcached.default.svc.cluster.local.:11211
    dns_refresh = 5s
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      initContainers:
        - name: mcring
          restartPolicy: Always # a sidecar: it starts before the application and stops after it
          image: registry.example/mcring:0.3.0
          command: [mcring, -c, /etc/mcring/mcring.ini]
          ports:
            - {name: mcring-admin, containerPort: 9150}
          # Not /readyz: an outage of the cache should not take the application's pods with it.
          startupProbe:
            httpGet: {path: /healthz, port: mcring-admin}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: mcring-admin}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 384Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: mcring, mountPath: /etc/mcring, readOnly: true}
            - {name: mcring-state, mountPath: /var/lib/mcring}
      containers:
        - name: app
          image: registry.example/app:1.0.0
          env:
            - {name: MEMCACHED_SERVERS, value: "127.0.0.1:11211"}
      volumes:
        - name: mcring
          configMap: {name: mcring}
        - name: mcring-state
          emptyDir: {} # outlives a restart of the sidecar
