# Bind a cloud role to each, as with the annotation eks.amazonaws.com/role-arn. Serving needs only to read the bucket.
apiVersion: v1
kind: ServiceAccount
metadata: {name: backlist-serving, namespace: backlist}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: backlist-training, namespace: backlist}
