{{/*
The `mesh` values. --reuse-values from a release without them brings none of their defaults, so
those are repeated here. A test keeps them equal to values.yaml.
*/}}
{{- define "clustermesh-sync.mesh" -}}
{{- $given := .Values.mesh | default dict }}
{{- $resources := dict "requests" (dict "cpu" "50m" "memory" "256Mi") "limits" (dict "memory" "1536Mi") }}
{{- $defaults := dict
  "service" (dict "type" "LoadBalancer" "internal" true)
  "etcd" (dict "image" "registry.k8s.io/etcd:3.6.14-0" "quotaMiB" 512 "resources" $resources) }}
{{- mergeOverwrite $defaults (deepCopy $given) | toYaml }}
{{- end }}

{{/* The init containers of an exporter's Pod that has its own etcd. */}}
{{- define "clustermesh-sync.etcdContainers" -}}
{{- $etcd := (include "clustermesh-sync.mesh" . | fromYaml).etcd -}}
- name: configure-etcd
  {{- include "clustermesh-sync.containerSettings" . | nindent 2 }}
  command: [python, -m, daemon.features.member.etcd_files, /var/lib/exporter, {{ int $etcd.quotaMiB | quote }}]
  resources:
    requests: {cpu: 50m, memory: 32Mi}
    limits: {memory: 128Mi}
  volumeMounts:
    - {name: etcd, mountPath: /var/lib/exporter}
{{- /* As a sidecar container, etcd starts before the exporter and stops after it. */}}
- name: etcd
  restartPolicy: Always
  image: {{ quote $etcd.image }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  {{- include "clustermesh-sync.restricted" . | nindent 2 }}
  command: [etcd, --config-file=server.json]
  workingDir: /var/lib/exporter
  {{- /* Much of etcd's heap is the peers' connection buffers, which Go would let double. */}}
  env:
    - {name: GOGC, value: "40"}
  resources:
    {{- toYaml $etcd.resources | nindent 4 }}
  volumeMounts:
    - {name: etcd, mountPath: /var/lib/exporter}
{{- end }}
