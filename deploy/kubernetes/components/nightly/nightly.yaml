apiVersion: v1
kind: ServiceAccount
metadata: {name: backlist-nightly, namespace: backlist}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: backlist-nightly, namespace: backlist}
rules:
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: backlist-nightly, namespace: backlist}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: backlist-nightly}
subjects:
  - {kind: ServiceAccount, name: backlist-nightly, namespace: backlist}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: backlist-nightly, namespace: backlist}
spec:
  schedule: "0 3 * * *"
  successfulJobsHistoryLimit: 7 # A night's RayJob is deleted with its Job.
  jobTemplate:
    spec:
      activeDeadlineSeconds: 600
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: backlist-nightly
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: rerun
              image: backlist-serving
              command: [python, /nightly/rerun.py, backlist-train, /var/run/secrets/kubernetes.io/serviceaccount]
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
                - name: JOB_UID
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
              resources:
                requests: {cpu: 50m, memory: 64Mi}
                limits: {memory: 64Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: script, mountPath: /nightly}
          volumes:
            - name: script
              configMap: {name: backlist-nightly}
