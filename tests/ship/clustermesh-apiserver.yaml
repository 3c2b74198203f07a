# The containers, ports, mounts and account that Cilium gives this pod. It is never run.
apiVersion: v1
kind: ServiceAccount
metadata: {name: clustermesh-apiserver}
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
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: etcd-init
          image: clustermesh-apiserver
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: etcd-data-dir, mountPath: /var/run/etcd}
      containers:
        - name: etcd
          image: clustermesh-apiserver
          securityContext: *confined
          ports: [{containerPort: 2379}, {containerPort: 9963}]
          volumeMounts:
            - {name: etcd-data-dir, mountPath: /var/run/etcd}
            - {name: etcd-server-secrets, mountPath: /var/lib/etcd-secrets}
        - name: apiserver
          image: clustermesh-apiserver
          securityContext: *confined
          ports: [{containerPort: 9880}, {containerPort: 9962}]
          readinessProbe:
            httpGet: {path: /readyz, port: 9880}
          volumeMounts:
            - {name: etcd-admin-client, mountPath: /var/lib/cilium/etcd-secrets}
            - {name: etcd-users-config, mountPath: /var/lib/cilium/etcd-config}
        - name: kvstoremesh
          image: clustermesh-apiserver
          securityContext: *confined
          ports: [{containerPort: 9881}, {containerPort: 9964}]
          readinessProbe:
            httpGet: {path: /readyz, port: 9881}
          volumeMounts:
            - {name: etcd-admin-client, mountPath: /var/lib/cilium/etcd-secrets}
            - {name: kvstoremesh-secrets, mountPath: /var/lib/cilium/clustermesh}
      volumes:
        - {name: etcd-data-dir, emptyDir: {}}
        - {name: etcd-server-secrets, secret: {secretName: clustermesh-apiserver-server-cert}}
        - {name: etcd-admin-client, secret: {secretName: clustermesh-apiserver-admin-cert}}
        - {name: etcd-users-config, configMap: {name: clustermesh-remote-users}}
        - {name: kvstoremesh-secrets, secret: {secretName: cilium-kvstoremesh}}
