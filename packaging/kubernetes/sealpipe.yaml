apiVersion: v1
kind: Service
metadata:
  name: sealpipe
spec:
  selector:
    app.kubernetes.io/name: sealpipe
  ports:
    - { name: ingest, port: 8080, targetPort: ingest }
---
# A StatefulSet, since `data_dir` holds buffers, rejects and keys that must outlive a pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sealpipe
spec:
  serviceName: sealpipe
  replicas: 1
  # A pod that waits for its sink is not ready, and must not hold up the others.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: sealpipe
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sealpipe
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than `shutdown_timeout_secs`.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise each mount would open the key files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: sealpipe
          image: sealpipe
          args: [run, /etc/sealpipe/sealpipe.toml]
          env:
            - { name: SEALPIPE_LOG_FORMAT, value: json }
          envFrom:
            - secretRef: { name: sealpipe }
          ports:
            - { name: ingest, containerPort: 8080 }
            - { name: metrics, containerPort: 8686 }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { cpu: "2", memory: 1Gi }
          # The first start compiles the modules.
          startupProbe:
            httpGet: { path: /metrics, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          # /health fails while a sink is down, which a restart would not mend.
          livenessProbe:
            httpGet: { path: /metrics, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /health, port: metrics }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/sealpipe, readOnly: true }
            - { name: state, mountPath: /var/lib/sealpipe }
      volumes:
        - name: config
          configMap: { name: sealpipe }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
