apiVersion: apps/v1
kind: Deployment
metadata:
  name: jitserve
spec:
  # No replicas: each apply would undo the autoscaler's choice.
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # More than the drain delay, the grace and a last second.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false # They would be variables named JITSERVE_*.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: jitserve
      containers:
        - name: jitserve
          image: jitserve:0.1.0
          args: [serve]
          ports:
            - name: http
              containerPort: 8000
            - name: grpc
              containerPort: 8001
          env:
            - name: JITSERVE_GRPC_PORT
              value: "8001"
            # A pod gets SIGTERM before every node has stopped routing to it.
            - name: JITSERVE_DRAIN_DELAY
              value: "10"
            - name: JITSERVE_GRACE
              value: "20"
            - name: JITSERVE_LOG_FORMAT
              value: json
            # Below the volume's limit, past which the pod is evicted.
            - name: JITSERVE_CACHE_MB
              value: "4096"
            # No pod starts without this key. ../without-keys serves everyone.
            - name: JITSERVE_API_KEYS
              valueFrom:
                secretKeyRef: {name: jitserve, key: JITSERVE_API_KEYS}
          envFrom:
            # The same Secret may hold other variables, such as JITSERVE_ADMIN_KEYS.
            - secretRef:
                name: jitserve
          # The server listens while it loads, so a slow load needs no longer start-up probe.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The server sizes its threads by the CPU limit, so give it whole cores.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: compile-cache
              mountPath: /var/cache/jitserve
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: compile-cache
          emptyDir: {sizeLimit: 8Gi}
        - name: tmp
          emptyDir: {}
