apiVersion: batch/v1
kind: CronJob
metadata:
  name: backlist-update
  namespace: backlist
spec:
  schedule: "*/5 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # The next run is the retry, and the gate would only refuse again.
      activeDeadlineSeconds: 1800
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: update
              image: backlist-trainer
              command: [backlist]
              args: [update, --items, $(ITEMS), --events, $(RECENT_EVENTS)]
              envFrom:
                - configMapRef: {name: backlist}
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {cpu: "2", memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: store, mountPath: /store}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: store
              persistentVolumeClaim: {claimName: backlist-store}
            - {name: tmp, emptyDir: {}}
