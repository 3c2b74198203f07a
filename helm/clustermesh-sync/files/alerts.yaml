groups:
  - name: clustermesh-sync
    rules:
      - alert: ClusterMeshSyncHasNoLeader
        expr: absent(clustermesh_sync_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica is writing, so remote endpoints no longer change here.
          description: Check that the pods run and are scraped, then run `clustermesh-sync doctor`.
      - alert: ClusterMeshSyncCannotWatch
        expr: max by (resource) (clustermesh_sync_apiserver_watch_failing) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The local {{ $labels.resource }} cannot be watched.
          description: The log has the apiserver's error; `clustermesh-sync doctor` checks the roles.
      - alert: ClusterMeshSyncHasNoPeers
        expr: max(clustermesh_sync_remote_clusters) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No peer was found.
          description: The cluster has no Peer, and the Secret cilium-clustermesh is missing or empty.
      - alert: ClusterMeshSyncPeerNotReady
        expr: >-
          min by (target_cluster) (clustermesh_sync_remote_cluster_readiness_status) == 0
          unless on (target_cluster) clustermesh_sync_remote_cluster_mode{mode="Blocked"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The endpoints of {{ $labels.target_cluster }} may be out of date.
          description: "`clustermesh-sync status` gives the cause."
      - alert: ClusterMeshSyncPeerPodsUnreachable
        expr: >-
          max by (target_cluster) (clustermesh_sync_remote_cluster_pod_network{verdict="unreachable"})
          unless on (target_cluster) clustermesh_sync_remote_cluster_mode{mode="Blocked"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The Pods of {{ $labels.target_cluster }} do not answer, so traffic avoids them.
          description: "`clustermesh-sync status` gives the addresses, and what to check."
      - alert: ClusterMeshSyncPeerPodsNeverAnswered
        expr: >-
          max by (target_cluster) (clustermesh_sync_remote_cluster_pod_network{verdict="never answered"})
          unless on (target_cluster) clustermesh_sync_remote_cluster_mode{mode="Blocked"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The Pods of {{ $labels.target_cluster }} have never answered a probe.
          description: A route is missing, or a policy stops the probes. See `clustermesh-sync status`.
      - alert: ClusterMeshSyncPeerPodsFlapping
        expr: max by (target_cluster) (increase(clustermesh_sync_remote_cluster_pod_network_changes_total[30m])) > 3
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The Pods of {{ $labels.target_cluster }} keep becoming unreachable.
          description: The Events with the reason PodsUnreachable give the times.
      - alert: ClusterMeshSyncCertificateExpiresSoon
        # This fires in the last quarter of a certificate's life, and at most 30 days ahead, since a
        # short-lived certificate always expires soon.
        expr: >-
          min by (target_cluster, certificate) (
          clustermesh_sync_remote_cluster_certificate_expiration_timestamp_seconds
          < time() + clamp_max(
          (clustermesh_sync_remote_cluster_certificate_expiration_timestamp_seconds
          - clustermesh_sync_remote_cluster_certificate_start_timestamp_seconds) / 4, 30 * 86400))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.certificate }} certificate for {{ $labels.target_cluster }} needs renewal
            (it ends at {{ $value | humanizeTimestamp }}).
          description: >-
            `clustermesh-sync doctor` names the file, and a new one needs no restart. For a Peer's
            CA, have that cluster run `clustermesh-sync rotate`.
      - alert: ClusterMeshSyncCannotReadPolicies
        expr: max(clustermesh_sync_peer_policies_unreadable) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The daemon is not allowed to read PeerPolicies, so no remote endpoint is added.
          description: Upgrade the chart, or grant the right that `clustermesh-sync doctor` names.
      - alert: ClusterMeshSyncStaysDrained
        expr: max by (target_cluster) (clustermesh_sync_remote_cluster_mode{mode="Drained"})
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target_cluster }} has been drained for a day."
          description: "`clustermesh-sync status` gives the reason, and where to run `undrain`."
      - alert: ClusterMeshSyncStaysFailedOver
        expr: max by (namespace, service) (clustermesh_sync_failover_tier) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.service }} has failed over to tier {{ $value }}."
          description: "`clustermesh-sync explain` shows each tier, and why it is not enough."
      - alert: ClusterMeshSyncWritesFailing
        expr: max(clustermesh_sync_failing_pairs) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some EndpointSlices cannot be written.
          description: "`clustermesh-sync diff` names the Services, and `explain` gives the error."
      - alert: ClusterMeshSyncHasSecondWriter
        expr: max(clustermesh_sync_second_writer_truces) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Something else keeps rewriting the imported EndpointSlices.
          description: Turn off Cilium's clustermesh.enableEndpointSliceSynchronization.
      - alert: ClusterMeshSyncIsSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (le) (rate(clustermesh_sync_change_to_write_seconds_bucket[5m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Remote changes take {{ $value | humanizeDuration }} to be written.
          description: Look for CPU throttling of the leader, and for a slow apiserver.
      - alert: ClusterMeshSyncRejectsRecords
        expr: >-
          max by (target_cluster) (clustermesh_sync_remote_cluster_rejected_records) > 0
          unless on (target_cluster) clustermesh_sync_remote_cluster_mode{mode="Blocked"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target_cluster }} publishes records that cannot be used."
          description: The last valid value of each is still used. The log says what is wrong.
      - alert: ClusterMeshSyncPeerOverBudget
        expr: >-
          max by (target_cluster) (clustermesh_sync_remote_cluster_over_budget) == 1
          unless on (target_cluster) clustermesh_sync_remote_cluster_mode{mode="Blocked"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target_cluster }} publishes more than its budget, so some records wait."
          description: Have it publish less, or raise sync.maxPeerBytes and the memory limit.
      - alert: ClusterMeshSyncDropsBackends
        expr: max by (target_cluster, reason) (clustermesh_sync_dropped_backends) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Backends of {{ $labels.target_cluster }} are left out ({{ $labels.reason }}).
          description: "`kubectl get servicesyncstatuses -A` shows the Services."
      - alert: ClusterMeshSyncPartRestarted
        expr: sum by (part) (increase(clustermesh_sync_part_restarts_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The part {{ $labels.part }} failed and was started again.
          description: This is a bug. The log has its traceback.
  # Leave this group out where no exporter runs, as the chart does.
  - name: clustermesh-sync-peers
    rules:
      - alert: ClusterMeshSyncCannotReadPeers
        expr: max(clustermesh_sync_peers_unreadable) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The daemon cannot list the Peers, so no peer is added or removed.
          description: "`clustermesh-sync status` says whether the CRD or a right is missing."
  - name: clustermesh-sync-exporter
    rules:
      - alert: ClusterMeshSyncNobodyExports
        expr: absent(clustermesh_sync_export_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No exporter is writing, so peers no longer see this cluster's changes.
          description: Check that its pods run and are scraped, then run `clustermesh-sync doctor` in one.
      - alert: ClusterMeshSyncExportEtcdFailing
        expr: >-
          min(clustermesh_sync_export_etcd_reachable) == 0
          or sum(increase(clustermesh_sync_export_errors_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An exporter cannot reach or write its etcd.
          description: "`clustermesh-sync doctor` in its pod gives the cause."
      - alert: ClusterMeshSyncExportRecordTooLarge
        expr: max(clustermesh_sync_export_records_too_large) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A record is too large for etcd, so peers have an old value or none.
          description: The log names it. Use --format=endpointslices, or raise etcd's --max-request-bytes.
      - alert: ClusterMeshSyncCAExpiresSoon
        # Another team may have to apply a Peer first, so this fires up to 90 days ahead.
        expr: >-
          min(clustermesh_sync_ca_expiration_timestamp_seconds < time() + clamp_max(
          (clustermesh_sync_ca_expiration_timestamp_seconds
          - clustermesh_sync_ca_start_timestamp_seconds) / 3, 90 * 86400))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: This cluster's CA needs replacing (it ends at {{ $value | humanizeTimestamp }}).
          description: Run `clustermesh-sync rotate`, with a --context for each member.
      - alert: ClusterMeshSyncCAUnreadable
        expr: min(clustermesh_sync_ca_readable) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The Secret clustermesh-sync-ca is unusable, so a Pod that starts gets no certificate.
          description: Do not restart the Pods, which still have the CA. An exporter's log gives the fix.
      - alert: ClusterMeshSyncCARotationStuck
        expr: max(clustermesh_sync_ca_rotating) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The rotation of this cluster's CA has not finished in an hour.
          description: Run `clustermesh-sync rotate` again. It names each member that it waits for.
  # Leave this group out where no DNS server runs, as the chart does.
  - name: clustermesh-sync-dns
    rules:
      - alert: ClusterMeshSyncNobodyServesDNS
        expr: absent(clustermesh_sync_dns_imports and on (job, instance) clustermesh_sync_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No DNS server is ready, so names in clusterset.local do not resolve.
          description: Check that its pods run and are scraped. Their /readyz and their log give the cause.
