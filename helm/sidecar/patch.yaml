# Adds the daemon to Cilium's clustermesh-apiserver pod. Read "The sidecar" in docs/operate/cilium.md.
#
# Peers reach etcd only while every container of this pod is ready. That is why this one has no
# probes, all of its mounts and settings but the cluster's name are optional, and its memory
# limit is far above its need. Take care with a variable that you add: the container exits if its
# name or its value is wrong.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clustermesh-apiserver
spec:
  template:
    spec:
      # Without this, the patch would put our container first, which makes it the default of
      # `kubectl logs` and `exec`. A listed container that the Pod lacks is ignored.
      $setElementOrder/containers:
        [{name: etcd}, {name: apiserver}, {name: kvstoremesh}, {name: clustermesh-sync}]
      containers:
        - name: clustermesh-sync
          image: clustermesh-sync:0.2.0
          args: [run]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - name: CLUSTERMESH_SYNC_HTTP_ADDRESS
              value: "[$(POD_IP)]:9891"
            - name: CLUSTERMESH_SYNC_PROBE_ADDRESS
              value: "[$(POD_IP)]:9892"
            - name: CLUSTERMESH_SYNC_CILIUM_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: CLUSTERMESH_SYNC_CLUSTER_NAME
              valueFrom:
                configMapKeyRef: {name: cilium-config, key: cluster-name}
            - name: CLUSTERMESH_SYNC_CLUSTERMESH_DEFAULT_GLOBAL_NAMESPACE
              valueFrom:
                configMapKeyRef:
                  {name: cilium-config, key: clustermesh-default-global-namespace, optional: true}
          ports:
            - {name: sync-metrics, containerPort: 9891}
            - {name: sync-probes, containerPort: 9892}
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 2Gi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: clustermesh-sync-peers, mountPath: /var/lib/cilium/clustermesh, readOnly: true}
            - {name: clustermesh-sync-sources, mountPath: /var/lib/cilium/kvstoremesh, readOnly: true}
      volumes:
        - name: clustermesh-sync-sources
          secret: {secretName: cilium-kvstoremesh, optional: true, defaultMode: 0444}
        - name: clustermesh-sync-peers
          projected:
            # Only this container mounts it, and not every Cilium gives the pod an fsGroup.
            defaultMode: 0444
            sources:
              - secret:
                  name: cilium-clustermesh
                  optional: true
              - secret:
                  name: clustermesh-apiserver-local-cert
                  optional: true
                  items:
                    - {key: tls.crt, path: local-etcd-client.crt}
                    - {key: tls.key, path: local-etcd-client.key}
                    - {key: ca.crt, path: local-etcd-client-ca.crt}
              - secret:
                  name: clustermesh-apiserver-remote-cert
                  optional: true
                  items:
                    - {key: tls.crt, path: common-etcd-client.crt}
                    - {key: tls.key, path: common-etcd-client.key}
                    - {key: ca.crt, path: common-etcd-client-ca.crt}
