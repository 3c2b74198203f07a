# Stands in for Cilium's pod: its names and its user, around a real etcd.
apiVersion: v1
kind: ServiceAccount
metadata: {name: clustermesh-apiserver}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: cilium-config}
data: {cluster-name: east}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: clustermesh-apiserver}
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {k8s-app: clustermesh-apiserver}
  template:
    metadata:
      labels: {k8s-app: clustermesh-apiserver}
    spec:
      serviceAccountName: clustermesh-apiserver
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532}
      terminationGracePeriodSeconds: 5
      containers:
        - name: etcd
          image: etcd:lab
          command: [etcd, --data-dir=/tmp/etcd, "--listen-metrics-urls=http://0.0.0.0:9963"]
          env:
            - {name: ETCD_UNSUPPORTED_ARCH, value: arm64}
          resources:
            requests: {cpu: 100m}
          readinessProbe:
            httpGet: {path: /health, port: 9963}
            periodSeconds: 1
            timeoutSeconds: 10
