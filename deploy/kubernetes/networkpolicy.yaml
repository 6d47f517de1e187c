# Whoever reaches a Dask port can run code there, with the pod's S3 keys.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rerank-cluster
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: rerank
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              dask.org/cluster-name: rerank
    # The operator asks the scheduler to retire workers.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
      ports:
        - {port: 8786, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rerank-rebuild
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: rerank-rebuild
  policyTypes: [Ingress]
