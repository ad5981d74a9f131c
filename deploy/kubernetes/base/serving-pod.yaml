# What the encoder's and the ranker's pods have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/part-of: backlist-serving}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would arrive as BACKLIST_* variables.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        # The training pods' group. Only its members and the owner can read a bundle.
        supplementalGroups: [10001]
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: backlist
          image: backlist-serving
          command: [backlist]
          envFrom:
            - configMapRef: {name: backlist}
          env:
            - {name: BACKLIST_HOST, value: 0.0.0.0}
            - {name: BACKLIST_HEALTH_PORT, value: "8081"}
            - {name: BACKLIST_METRICS_PORT, value: "9090"}
            # Callers need a moment to learn that this pod is going.
            - {name: BACKLIST_SHUTDOWN_DELAY, value: "10"}
          ports:
            - {name: health, containerPort: 8081}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            grpc: {port: 8081}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            grpc: {port: 8081}
            periodSeconds: 2
          livenessProbe:
            grpc: {port: 8081, service: liveness}
            timeoutSeconds: 5
          # A worker uses one core. See docs/figures.md for its memory; it holds two or three versions of each model.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /store, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: backlist-store}
        - name: tmp
          emptyDir: {}
