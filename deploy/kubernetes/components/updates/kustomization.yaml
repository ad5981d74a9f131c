# Every five minutes, brings the catalogue and the latest events into the stable version. List it first.
# Your own export keeps ITEMS current, and the last hours' events in RECENT_EVENTS. An event counts once.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - update.yaml
configMapGenerator:
  - name: backlist
    namespace: backlist
    behavior: merge
    options: {disableNameSuffixHash: true}
    literals:
      - ITEMS=/store/.items
      - RECENT_EVENTS=/store/.recent-events
patches:
  - target: {kind: RayJob}
    patch: |
      - {op: replace, path: /spec/entrypoint, value: 'backlist train "$EVENTS" --items "$ITEMS" --workers 2'}
