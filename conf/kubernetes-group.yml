# As kubernetes.yml, but the sidecars form a group through etcd, so they change as one and make up for
# each other's missed writes. To resize the cache: kubectl scale statefulset memcached --replicas=4
# Replace the three registry.example images. Needs Kubernetes 1.29 or later, and the namespace `default`.

# If you run an etcd already, point the sidecars at it and drop these first three objects. Do not use
# the one behind the Kubernetes API.
apiVersion: v1
kind: Service
metadata:
  name: etcd
spec:
  clusterIP: None
  publishNotReadyAddresses: true # the nodes must find each other before any is ready
  selector: {app: etcd}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
spec:
  serviceName: etcd
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: etcd}
  template:
    metadata:
      labels: {app: etcd}
    spec:
      containers:
        - name: etcd
          image: registry.example/etcd:v3.5.21 # the etcd project's own image
          command:
            - /usr/local/bin/etcd
            - --name=$(POD)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=http://0.0.0.0:2379
            - --advertise-client-urls=http://$(POD).etcd.default.svc:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --initial-advertise-peer-urls=http://$(POD).etcd.default.svc:2380
            - "--initial-cluster=etcd-0=http://etcd-0.etcd.default.svc:2380,\
              etcd-1=http://etcd-1.etcd.default.svc:2380,\
              etcd-2=http://etcd-2.etcd.default.svc:2380"
            - --auto-compaction-retention=1h # or its history grows until it refuses writes
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          readinessProbe:
            httpGet: {path: /health, port: 2379}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
# Whoever can write to etcd decides where the keys go. Beyond this, see etcd_ca and etcd_auth_file.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: etcd
spec:
  podSelector:
    matchLabels: {app: etcd}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: etcd}
    - from:
        - podSelector:
            matchLabels: {app: app}
      ports:
        - port: 2379
---
apiVersion: v1
kind: Service
metadata:
  name: memcached
spec:
  clusterIP: None # headless, so the name has one address for each pod
  # A pod that fails a probe keeps its keys, and each sidecar records the writes that it misses.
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
    # Also keeps the group's placement, for a restart while etcd is away.
    state_dir = /var/lib/mcring
    etcd = http://etcd-0.etcd.default.svc:2379
    etcd = http://etcd-1.etcd.default.svc:2379
    etcd = http://etcd-2.etcd.default.svc:2379
    group = app

    [pool main]
    # The group's leader follows this name for all.
    # The final dot keeps the search domains out of the lookup.
    discover = memcached.default.svc.cluster.local.:11211
    dns_refresh = 5s
    # New servers fill from the old ones. A pod that is scaled away ends at once, so its keys miss.
    handover = 10m
    sweep = yes
    # Bounds what a sidecar that is cut off from etcd can leave stale.
    max_ttl = 1h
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
