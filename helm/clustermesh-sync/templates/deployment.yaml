{{- if eq .Values.mode "deployment" }}
{{- $consulSecret := and .Values.consul.address .Values.consul.secret.name }}
{{ include "clustermesh-sync.serviceAccount" (list . "clustermesh-sync") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clustermesh-sync
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "clustermesh-sync.selector" "sync" | nindent 6 }}
  template:
    metadata:
      {{- include "clustermesh-sync.podMetadata" (list . "sync") | nindent 6 }}
    spec:
      serviceAccountName: clustermesh-sync
      {{- include "clustermesh-sync.podSettings" (list . "sync") | nindent 6 }}
      containers:
        - name: clustermesh-sync
          {{- include "clustermesh-sync.containerSettings" . | nindent 10 }}
          args: {{ prepend .Values.extraArgs "run" | toJson }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            {{- range $name, $value := include "clustermesh-sync.settings" . | fromYaml }}
            {{- if eq $name "Error" }}{{ fail $value }}{{ end }}
            - name: {{ $name }}
              value: {{ quote $value }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "clustermesh-sync.probes" . | nindent 10 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: peers, mountPath: /var/lib/cilium/clustermesh, readOnly: true}
            - {name: sources, mountPath: /var/lib/cilium/kvstoremesh, readOnly: true}
            {{- if .Values.cilium.externalKVStore }}
            - {name: kvstore, mountPath: /var/lib/etcd-secrets, readOnly: true}
            {{- end }}
            {{- if $consulSecret }}
            - {name: consul, mountPath: /var/lib/consul-secret, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: peers
          projected:
            defaultMode: 0440
            sources:
              {{- include "clustermesh-sync.peerSources" . | nindent 14 }}
        # The etcds behind KVStoreMesh. Their certificates are in this Secret, or else in `peers`.
        - name: sources
          secret: {secretName: cilium-kvstoremesh, optional: true, defaultMode: 0440}
        {{- if .Values.cilium.externalKVStore }}
        - name: kvstore
          secret: {secretName: cilium-etcd-secrets, optional: true, defaultMode: 0440}
        {{- end }}
        {{- if $consulSecret }}
        - name: consul
          # Optional, so that a missing Secret stops Consul's part and not the slices.
          secret: {secretName: {{ quote $consulSecret }}, optional: true, defaultMode: 0440}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- include "clustermesh-sync.disruptionBudget" (list . "sync" "clustermesh-sync") }}
{{- end }}
