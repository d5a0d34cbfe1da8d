apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: jitserve
spec:
  # Without autoSelect, so it takes no model away from the cluster's other runtimes.
  supportedModelFormats:
    - name: paddle
    - name: onnx
  protocolVersions: [v2, v1]
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  containers:
    - name: kserve-container
      image: jitserve:0.1.0 # Where you pushed it.
      # KServe puts the files into /mnt/models, and the InferenceService's name into the braces.
      args: [serve, "{{.Name}}=/mnt/models", --port=8080]
      ports:
        - containerPort: 8080
          protocol: TCP
      env:
        # With a last second, these two stay within a pod's default 30 s.
        - name: JITSERVE_DRAIN_DELAY
          value: "7"
        - name: JITSERVE_GRACE
          value: "20"
        - name: JITSERVE_LOG_FORMAT
          value: json
        # No pod starts without this key. To answer everyone who can reach it, delete this entry.
        - name: JITSERVE_API_KEYS
          valueFrom:
            secretKeyRef: {name: jitserve, key: JITSERVE_API_KEYS}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 3
        timeoutSeconds: 3
        failureThreshold: 2
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
      volumeMounts:
        - name: compile-cache
          mountPath: /var/cache/jitserve
  volumes:
    - name: compile-cache
      emptyDir: {}
