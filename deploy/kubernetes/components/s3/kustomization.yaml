# Keeps logs and models on S3, with no shared volume. The Secret backlist-s3 holds the AWS_* variables,
# unless the pods get their credentials from the cloud, through accounts.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - accounts.yaml
configMapGenerator:
  - name: backlist
    namespace: backlist
    behavior: merge
    options: {disableNameSuffixHash: true}
    literals:
      - BACKLIST_STORE=s3://your-bucket/models
      - EVENTS=s3://your-bucket/events
      - ITEMS=s3://your-bucket/items
      - RECENT_EVENTS=s3://your-bucket/recent-events
patches:
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: backlist-store, namespace: backlist}
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/serviceAccountName, value: backlist-serving}
      - {op: remove, path: /spec/template/spec/volumes/0}
      - {op: remove, path: /spec/template/spec/containers/0/volumeMounts/0}
      - op: add
        path: /spec/template/spec/containers/0/envFrom/-
        value: {secretRef: {name: backlist-s3, optional: true}}
  - target: {kind: RayJob}
    patch: |
      - {op: add, path: /spec/rayClusterSpec/headGroupSpec/template/spec/serviceAccountName, value: backlist-training}
      - {op: add, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/serviceAccountName, value: backlist-training}
      - {op: remove, path: /spec/rayClusterSpec/headGroupSpec/template/spec/volumes/0}
      - {op: remove, path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/volumeMounts/0}
      - {op: remove, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/volumes/0}
      - {op: remove, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/volumeMounts/0}
      - op: add
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/envFrom/-
        value: {secretRef: {name: backlist-s3, optional: true}}
      - op: add
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/envFrom/-
        value: {secretRef: {name: backlist-s3, optional: true}}
  - target: {kind: CronJob, name: backlist-update}
    patch: |
      - {op: add, path: /spec/jobTemplate/spec/template/spec/serviceAccountName, value: backlist-training}
      - {op: remove, path: /spec/jobTemplate/spec/template/spec/volumes/0}
      - {op: remove, path: /spec/jobTemplate/spec/template/spec/containers/0/volumeMounts/0}
      - op: add
        path: /spec/jobTemplate/spec/template/spec/containers/0/envFrom/-
        value: {secretRef: {name: backlist-s3, optional: true}}
