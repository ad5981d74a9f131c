apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: backlist-train
spec:
  entrypoint: backlist train "$EVENTS" --workers 2
  submissionMode: HTTPMode
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  activeDeadlineSeconds: 21600
  rayClusterSpec:
    # The image's version. Without it KubeRay refuses tokens, and probes with wget, which the image lacks.
    rayVersion: "2.61.0"
    # Ray's head does not start without a token. KubeRay makes one for each cluster.
    authOptions: {mode: token}
    headGroupSpec:
      # It reads the log and builds the index, and leaves the fitting to the workers.
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec: &pod
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray
              image: backlist-trainer
              envFrom:
                - configMapRef: {name: backlist}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: store, mountPath: /store}
                - {name: tmp, mountPath: /tmp}
                - {name: home, mountPath: /home/backlist}
                - name: bootstrap
                  mountPath: /home/backlist/ray_bootstrap_config.yaml
                  subPath: ray_bootstrap_config.yaml
          volumes:
            - name: store
              persistentVolumeClaim: {claimName: backlist-store}
            - {name: tmp, emptyDir: {}}
            - {name: home, emptyDir: {}}
            - name: bootstrap
              configMap: {name: ray-bootstrap}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec: *pod
