# Runs the base's RayJob again every night. KubeRay's own RayCronJob is off in a default operator.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - nightly.yaml
configMapGenerator:
  - name: backlist-nightly
    namespace: backlist
    files: [rerun.py]
